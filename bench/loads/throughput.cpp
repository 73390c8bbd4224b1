// The loads that are judged by their time per operation. None frees its heap at the end.
#include <algorithm>
#include <array>
#include <atomic>
#include <barrier>
#include <deque>
#include <thread>

#include "blocks.hpp"

namespace hugeslab::bench {
namespace {

// Operations between two looks at the clock: enough to make the meter's cost vanish.
constexpr size_t kRound = 65536;

// Runs the rounds of a steady load: a warm-up of a quarter of the time, then the timed ones.
// Under --footprint it runs `fixed_rounds` instead, the same work for any allocator.
class Schedule {
 public:
  Schedule(const Options& options, unsigned fixed_rounds)
      : options_(options), fixed_rounds_(fixed_rounds) {}

  void start() {
    if (options_.hold) hold("ready");
    start_ = Clock::now();
  }

  template <class Round>
  Result follow(Round&& round) const {
    Result result;
    while (!options_.footprint && elapsed() < warm_up()) {
      result.all_operations += round().operations;
    }
    unsigned rounds = 0;
    do {
      result.timed += round();
    } while (options_.footprint ? ++rounds < fixed_rounds_
                                : elapsed() < warm_up() + options_.seconds);
    result.all_operations += result.timed.operations;
    return result;
  }

  double since_warm_up() const { return elapsed() - (options_.footprint ? 0 : warm_up()); }

 private:
  double warm_up() const { return options_.seconds / 4; }
  double elapsed() const { return Seconds(Clock::now() - start_).count(); }

  const Options& options_;
  unsigned fixed_rounds_;
  Clock::time_point start_;
};

// An exception would hang in joining the threads that wait for this one.
template <class... Arguments>
std::jthread start_thread(Arguments... arguments) {
  try {
    return std::jthread(arguments...);
  } catch (const std::exception&) {
    fail("out of memory or over a limit, in starting a thread");
  }
}

template <class Work>
Result on_one_thread(const Options& options, unsigned fixed_rounds, Work work) {
  // However slow the first rounds are, as a peer's heap finds its size, they are not timed.
  for (int round = 0; round < 4 && !options.footprint; ++round) work();
  const Meter meter;
  Schedule schedule(options, fixed_rounds);
  schedule.start();
  return schedule.follow([&] { return meter.measure(work); });
}

// `prepare(index)` runs on each thread and returns its round. The time is the wall clock's times
// the cores, so that sleeping on a lock counts.
template <class Prepare>
Result on_threads(const Options& options, unsigned count, unsigned fixed_rounds, Prepare prepare) {
  Schedule schedule(options, fixed_rounds);
  double seconds = 0;
  std::barrier prepared(count, [&]() noexcept { schedule.start(); });
  std::barrier finished(count, [&]() noexcept { seconds = schedule.since_warm_up(); });
  std::vector<Result> results(count);
  std::vector<std::jthread> threads;
  threads.reserve(count);
  const auto work = [&](unsigned index) {
    auto round = prepare(index);
    prepared.arrive_and_wait();
    results[index] = schedule.follow(round);
    finished.arrive_and_wait();
  };
  for (unsigned index = 0; index < count; ++index) threads.push_back(start_thread(work, index));
  threads.clear();

  Result total;
  for (const Result& result : results) {
    total.timed += result.timed;
    total.all_operations += result.all_operations;
  }
  total.timed.seconds = seconds * std::min(count, options.cores);
  return total;
}

// A fixed number of live blocks, of which a random one is replaced by one of a random size.
template <class Calls>
class LiveSet {
 public:
  LiveSet(Sizes sizes, size_t count, uint64_t seed)
      : sizes_(sizes), blocks_(scratch<void*>(count)), random_(seed) {}

  template <class Using = Calls>
  size_t fill() {
    for (size_t slot = 0; slot < blocks_.size(); ++slot) {
      blocks_[slot] = acquire<Using>(sizes_.pick(random_.next()), slot);
    }
    return blocks_.size();
  }

  size_t clear() {
    for (size_t slot = 0; slot < blocks_.size(); ++slot) release<Calls>(blocks_[slot], slot);
    return blocks_.size();
  }

  [[gnu::noinline]] size_t replace(size_t times) {
    auto [sizes, blocks, random] = *this;  // locals need no reloading after each call
    for (size_t left = times; left > 0; --left) {
      const uint64_t bits = random.next();
      const size_t slot = below(blocks.size(), bits >> 32);
      release<Calls>(blocks[slot], slot);
      blocks[slot] = acquire<Calls>(sizes.pick(bits), slot);
    }
    random_ = random;
    return times;
  }

 private:
  Sizes sizes_;
  std::span<void*> blocks_;
  Random random_;
};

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
    LiveSet<Calls> burst(kSmall, kRound / 2, 2);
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

// One thread allocates, another frees. The ring's counters move once a batch, to keep its own
// traffic between the cores far below that of the blocks.
template <class Calls>
class Pipe {
 public:
  size_t produce() {
    Random random = random_;
    for (size_t left = kRound; left > 0; left -= kBatch) {
      const size_t start = produced_.load(std::memory_order_relaxed);
      while (start - known_consumed_ == kCapacity) {
        known_consumed_ = consumed_.load(std::memory_order_acquire);
      }
      for (size_t at = start; at < start + kBatch; ++at) {
        ring_[at % kCapacity] = acquire<Calls>(kSmall.pick(random.next()), at);
      }
      produced_.store(start + kBatch, std::memory_order_release);
    }
    random_ = random;
    return kRound;
  }

  void consume(const std::stop_token& stop) {
    for (size_t left = kRound; left > 0; left -= kBatch) {
      const size_t start = consumed_.load(std::memory_order_relaxed);
      while (start == known_produced_) {
        if (stop.stop_requested()) return;
        known_produced_ = produced_.load(std::memory_order_acquire);
      }
      for (size_t at = start; at < start + kBatch; ++at) release<Calls>(ring_[at % kCapacity], at);
      consumed_.store(start + kBatch, std::memory_order_release);
    }
  }

 private:
  static constexpr size_t kBatch = 64;
  static constexpr size_t kCapacity = 4096;
  static constexpr size_t kApart = 2 * kCacheLine;  // lines are prefetched in pairs

  alignas(kApart) std::array<void*, kCapacity> ring_{};
  alignas(kApart) std::atomic<size_t> produced_ = 0;
  alignas(kApart) std::atomic<size_t> consumed_ = 0;
  alignas(kApart) size_t known_produced_ = 0;
  alignas(kApart) size_t known_consumed_ = 0;
  Random random_{1};
};

auto producer_to_consumer() {
  return with_calls([]<class Calls>(Calls, const Options& options) {
    Pipe<Calls> pipe;
    std::atomic<uint64_t> consumer_faults = 0;
    std::atomic<uint64_t> consumer_syscalls = 0;
    const std::jthread consumer([&](const std::stop_token& stop) {
      pin(1);
      const Meter meter;
      while (!stop.stop_requested()) {
        const Tally tally = meter.measure([&] {
          pipe.consume(stop);
          return 0;
        });
        consumer_faults += tally.faults;
        consumer_syscalls += tally.syscalls;
      }
    });
    pin(0);
    const Meter meter;
    Schedule schedule(options, 8);
    schedule.start();
    return schedule.follow([&] {
      Tally tally = meter.measure([&] { return pipe.produce(); });
      tally.faults += consumer_faults.exchange(0);
      tally.syscalls += consumer_syscalls.exchange(0);
      return tally;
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
      {"one-block", "throughput", kSteady, "one 64 B block", batches<1>()},
      {"batch-100", "throughput", kSteady, "100 blocks of 64 B at a time", batches<100>()},
      {"small-256", "throughput", kSteady, "16-1040 B, 256 live", replacement(kSmall, 256)},
      {"small-8k", "throughput", kSteady, "16-1040 B, 8,192 live", replacement(kSmall, 8192)},
      {"small-800k", "throughput", kGrowing, "16-1040 B, 800,000 live",
       replacement(kSmall, 800'000)},
      {"mid-2k", "throughput", kGrowing, "1-32 KiB, 2,048 live", replacement(kMid, 2048)},
      {"producer", "throughput", kThreaded, "producer to consumer", producer_to_consumer()},
      {"fresh", "throughput", kGrowing, "a fresh heap's first 400 MiB", fresh_heap()},
      {"larson", "throughput", kThreaded, "threads that inherit each other's blocks", larson()},
      {"threads-200", "throughput", kThreaded, "200 threads, 256 live each", threads(200)},
      {"large", "throughput", kGrowing, "256 KiB-4 MiB, 200 live", replacement(kLarge, 200, 1024)},
      {"realloc", "throughput", kGrowing, "8 buffers growing to 4 MiB", growing_buffers()},
      {"heap-40m", "scaling", kSteady, "bursts beside 40 MiB", bursts_beside(kBigHeap / 10)},
      {"heap-400m", "scaling", kSteady, "bursts beside 400 MiB", bursts_beside(kBigHeap)},
      {"threads-few", "scaling", kThreaded, "one thread a core, 256 live each", threads()},
  };
}

}  // namespace hugeslab::bench
