// Loads for a heap that has outgrown its arena. Each does a fixed amount of work, all of it timed,
// so that one run gives both the time and the resident peak.
#include <barrier>
#include <cstring>

#include "live_set.hpp"
#include "schedule.hpp"

namespace hugeslab::bench {
namespace {

constexpr size_t kHeap = 256 * MiB;

// By the wall clock. The faults and system calls are those of the first thread.
template <class Work>
auto timed(Work work) {
  return [work](const Options&) {
    const Tally tally = Meter().measure(work);
    return Result{tally, tally.operations, {}};
  };
}

auto fill_and_replace(Sizes sizes, size_t bytes, size_t turnovers) {
  return timed([=] {
    const size_t count = sizes.count_in(bytes);
    LiveSet<FillingCalls> set(sizes, count, 1);
    const size_t filled = set.fill();
    return filled + set.replace(turnovers * count);
  });
}

// Allocates that many bytes, in sizes spread evenly over the powers of two from 64 B to 512 KiB.
// Each block points to the one before.
class Chain {
 public:
  size_t extend(size_t bytes, Random& random) {
    size_t count = 0;
    for (size_t done = 0; done < bytes; ++count) {
      const uint64_t bits = random.next();
      const size_t octave = size_t{64} << below(13, bits >> 32);
      const size_t size = octave + below(octave, bits);
      void* const block = granted(FillingCalls::allocate(size));
      *static_cast<void**>(block) = std::exchange(last_, block);
      done += size;
    }
    return count;
  }

  void clear() {
    while (last_ != nullptr) std::free(std::exchange(last_, *static_cast<void**>(last_)));
  }

 private:
  void* last_ = nullptr;
};

// All threads grow the heap together, and then all free what they took.
auto spikes(unsigned threads) {
  return timed([=] {
    constexpr unsigned kSpikes = 3;
    std::barrier together(threads);
    std::atomic<size_t> blocks = 0;
    const auto work = [&](unsigned seed) {
      Random random(seed);
      Chain chain;
      for (unsigned spike = 0; spike < kSpikes; ++spike) {
        together.arrive_and_wait();
        blocks += chain.extend(kHeap / threads, random);
        together.arrive_and_wait();
        chain.clear();
      }
    };
    std::vector<std::jthread> others;
    others.reserve(threads);
    for (unsigned seed = 1; seed < threads; ++seed) others.push_back(start_thread(work, seed));
    work(0);
    others.clear();
    return blocks.load();
  });
}

size_t sparse_blocks() {
  constexpr size_t kCount = 1000;
  LiveSet<PlainCalls> set({MiB, MiB}, kCount, 1);
  const size_t filled = set.fill();
  return filled + set.replace(4 * kCount);
}

size_t sparse_tables() {
  constexpr size_t kTables = 50;
  constexpr size_t kBytes = 100 * MiB;
  Random random(1);
  for (size_t left = kTables; left > 0; --left) {
    void* const table = granted(std::calloc(1, kBytes));
    for (int entry = 0; entry < 16; ++entry) touch(table, below(kBytes, random.next()));
    std::free(table);
  }
  return kTables;
}

size_t doubling_buffer() {
  char* buffer = nullptr;
  size_t steps = 0;
  for (size_t used = 0, size = 4 * KiB; size <= kHeap; used = size, size *= 2, ++steps) {
    buffer = static_cast<char*>(granted(std::realloc(buffer, size)));
    touch_pages(buffer + used, size - used);
  }
  std::free(buffer);
  return steps;
}

}  // namespace

std::vector<Load> growth_loads() {
  using enum Load::Kind;
  return {
      {"grow-steady", "growth", kGrowing, "16 MiB of 16-1040 B, replaced 64 times over",
       fill_and_replace(kSmall, 16 * MiB, 64)},
      {"grow-small", "growth", kGrowing, "256 MiB of 16-1040 B, replaced once over",
       fill_and_replace(kSmall, kHeap, 1)},
      {"grow-mid", "growth", kGrowing, "256 MiB of 1-32 KiB, replaced four times over",
       fill_and_replace(kMid, kHeap, 4)},
      {"grow-large", "growth", kGrowing, "256 MiB of 256 KiB-4 MiB, replaced four times over",
       fill_and_replace(kLarge, kHeap, 4)},
      {"spikes", "growth", kGrowing, "three spikes of 256 MiB", spikes(1)},
      {"crowd", "growth", kThreaded, "the same by 512 threads together", spikes(512)},
      {"sparse", "growth", kGrowing, "1,000 x 1 MiB, one word written in each",
       timed(sparse_blocks)},
      {"sparse-calloc", "growth", kGrowing, "calloc of 100 MiB, 16 bytes written",
       timed(sparse_tables)},
      {"doubling", "growth", kGrowing, "one buffer doubles to 256 MiB", timed(doubling_buffer)},
  };
}

}  // namespace hugeslab::bench
