// Loads that replace blocks a few at a time, and those that show how that scales.
#include <array>
#include <atomic>
#include <deque>
#include <thread>

#include "live_set.hpp"
#include "pipe.hpp"
#include "schedule.hpp"

namespace hugeslab::bench {
namespace {

template <size_t kCount>
auto batches() {
  return with_calls([]<class Calls>(Calls, const Options& options) {
    return on_one_thread(options, 1, [] {
      std::array<void*, kCount> blocks;
      for (size_t left = kRound / kCount; left > 0; --left) {
        for (size_t slot = 0; slot < kCount; ++slot) blocks[slot] = acquire<Calls>(64, slot);
        for (size_t slot = 0; slot < kCount; ++slot) release<Calls>(blocks[slot], slot);
      }
      return round_down(kRound, kCount);
    });
  });
}

auto replacement(Sizes sizes, size_t live, size_t round = kRound) {
  return with_calls([=]<class Calls>(Calls, const Options& options) {
    prewarm(options, sizes, live);
    LiveSet<Calls> set(sizes, live, 1);
    // Whole blocks, or the faults of a peer's start-up would trickle into the timed part.
    set.template fill<std::conditional_t<Calls::kReal, FillingCalls, Calls>>();
    return on_one_thread(options, 4 + 2 * live / round, [&] { return set.replace(round); });
  });
}

auto fresh_heap() {
  return with_calls([]<class Calls>(Calls, const Options& options) {
    prewarm(options, kSmall, kSmall.count_in(kBigHeap));
    LiveSet<Calls> set(kSmall, kSmall.count_in(kBigHeap), 1);
    const Tally tally = Meter().measure([&] { return set.fill(); });
    return Result{tally, tally.operations, {}};
  });
}

// Bursts that are too large for any cache of blocks, beside a heap that stays cold. The memory in
// use is the same whatever the heap's size, so a change in time is the allocator's own.
auto bursts_beside(size_t heap_bytes) {
  return with_calls([=]<class Calls>(Calls, const Options& options) {
    LiveSet<Calls>(kSmall, kSmall.count_in(heap_bytes), 1).fill();
    LiveSet<Calls> burst(kSmall, kSmall.count_in(128 * MiB), 2);
    return on_one_thread(options, 4, [&] {
      burst.fill();
      return burst.clear();
    });
  });
}

// Several buffers grow in turn, so that each has neighbours in its way.
auto growing_buffers() {
  return with_calls([]<class Calls>(Calls, const Options& options) {
    constexpr size_t kBuffers = 8;
    prewarm(options, kLarge, 4 * kBuffers);
    Random random(1);
    struct Buffer {
      void* block;
      size_t size;
    };
    std::array<Buffer, kBuffers> buffers;
    for (Buffer& buffer : buffers) buffer = {acquire<Calls>(kSmall.least, 0), kSmall.least};
    return on_one_thread(options, 8, [&] {
      constexpr size_t kSteps = 1024;
      for (size_t step = 0; step < kSteps; ++step) {
        const uint64_t bits = random.next();
        auto& [block, size] = buffers[below(kBuffers, bits >> 32)];
        size += Sizes{16, 16 + size / 4}.pick(bits);
        if (size > kLarge.most) {
          release<Calls>(block, 0);
          size = kSmall.least;
          block = acquire<Calls>(size, 0);
        } else {
          block = granted(Calls::resize(block, size));
          touch(block, size - 1);
        }
      }
      return kSteps;
    });
  });
}

// On each core one short-lived thread follows another. Each takes over the blocks that the last
// thread to finish, on any core, has left.
auto larson() {
  return with_calls([]<class Calls>(Calls, const Options& options) {
    std::deque<LiveSet<Calls>> sets;
    for (unsigned seed = 0; seed <= options.cores; ++seed) {
      sets.emplace_back(kSmall, 8192, seed).fill();
    }
    std::atomic spare = &sets.back();
    return on_threads(options, options.cores, 8, [&](unsigned index) {
      pin(index);
      return [&spare, set = &sets[index]]() mutable {
        Tally tally;
        set = spare.exchange(set);
        const auto replace = [&] { return set->replace(2 * kRound); };
        start_thread([&] { tally = Meter().measure(replace); }).join();
        return tally;
      };
    });
  });
}

// With no count, one thread a core. They yield between rounds, as a server's threads block, so
// that all of them run many times even in a short measurement.
auto threads(unsigned count = 0) {
  return with_calls([=]<class Calls>(Calls, const Options& options) {
    return on_threads(options, count != 0 ? count : options.cores, 1, [&](unsigned index) {
      pin(index % options.cores);
      LiveSet<Calls> set(kSmall, 256, index);
      set.fill();
      return [set, meter = Meter()]() mutable {
        const Tally tally = meter.measure([&] { return set.replace(kRound / 2); });
        std::this_thread::yield();
        return tally;
      };
    });
  });
}

}  // namespace

std::vector<Load> throughput_loads() {
  using enum Load::Kind;
  return {
      {"one-block", "throughput", kSteady, "one 64 B block", batches<1>(), 64},
      {"batch-100", "throughput", kSteady, "100 blocks of 64 B at a time", batches<100>(), 6400},
      {"small-256", "throughput", kSteady, "16-1040 B, 256 live", replacement(kSmall, 256),
       kSmall.bytes_in(256)},
      {"small-8k", "throughput", kSteady, "16-1040 B, 8,192 live", replacement(kSmall, 8192),
       kSmall.bytes_in(8192)},
      {"small-800k", "throughput", kGrowing, "16-1040 B, 800,000 live",
       replacement(kSmall, 800'000), kSmall.bytes_in(800'000)},
      {"mid-2k", "throughput", kGrowing, "1-32 KiB, 2,048 live", replacement(kMid, 2048),
       kMid.bytes_in(2048)},
      {"producer", "throughput", kThreaded, "producer to consumer",
       producer_to_consumer<kSmall, 64, 4096>(), kSmall.bytes_in(4096)},
      {"fresh", "throughput", kGrowing, "a fresh heap's first 400 MiB", fresh_heap(), kBigHeap},
      {"larson", "throughput", kThreaded, "threads that inherit each other's blocks", larson(),
       3 * kSmall.bytes_in(8192)},
      {"threads-200", "throughput", kThreaded, "200 threads, 256 live each", threads(200)},
      {"large", "throughput", kGrowing, "256 KiB-4 MiB, 200 live", replacement(kLarge, 200, 1024),
       kLarge.bytes_in(200)},
      {"realloc", "throughput", kGrowing, "8 buffers growing to 4 MiB", growing_buffers()},
      {"heap-40m", "scaling", kSteady, "bursts beside 40 MiB", bursts_beside(kBigHeap / 10)},
      {"heap-400m", "scaling", kSteady, "bursts beside 400 MiB", bursts_beside(kBigHeap)},
      {"threads-few", "scaling", kThreaded, "one thread a core, 256 live each", threads()},
  };
}

}  // namespace hugeslab::bench
