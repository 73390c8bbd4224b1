// How every load draws its sizes, and gets, touches and frees its blocks.
#pragma once

#include <cstdint>
#include <cstdlib>

#include "empty.h"
#include "host.hpp"
#include "load.hpp"
#include "os/units.hpp"

namespace hugeslab::bench {

// A counter, scrambled by one multiplication: no table in the cache, no period for the branch
// predictor to learn, and only an addition on the loop's critical path.
class Random {
 public:
  explicit Random(uint64_t seed) : counter_(seed << 48) {}

  uint64_t next() {
    counter_ += 0x9e3779b97f4a7c15;
    const auto product = static_cast<__uint128_t>(counter_) * (counter_ ^ 0xd1b54a32d192ed03);
    return static_cast<uint64_t>(product >> 64) ^ static_cast<uint64_t>(product);
  }

 private:
  uint64_t counter_;
};

// Uniform below `count`, without a division.
inline size_t below(uint64_t count, uint32_t bits) { return count * bits >> 32; }

template <class T>
void shuffle(std::span<T> items, Random& random) {
  for (size_t left = items.size(); left > 1; --left) {
    std::swap(items[left - 1], items[below(left, random.next())]);
  }
}

struct Sizes {
  size_t least;
  size_t most;

  size_t pick(uint32_t bits) const { return least + below(most - least + 1, bits); }
  constexpr size_t count_in(size_t bytes) const { return bytes / ((least + most) / 2); }
  constexpr size_t bytes_in(size_t count) const { return count * ((least + most) / 2); }
};

inline constexpr Sizes kSmall{16, 1040};
inline constexpr Sizes kMid{KiB, 32 * KiB};
inline constexpr Sizes kLarge{256 * KiB, 4 * MiB};
inline constexpr size_t kBigHeap = 400 * MiB;

inline void touch(void* block, size_t offset) { static_cast<volatile char*>(block)[offset] = 1; }

// Every page of the block but its first word, which holds the stamp.
inline void touch_pages(void* block, size_t size) {
  for (size_t offset = 4 * KiB; offset < size; offset += 4 * KiB) touch(block, offset);
  touch(block, size - 1);
}

// A load is a template over one of these three.
struct PlainCalls {
  static constexpr bool kReal = true;
  static void* allocate(size_t size) { return std::malloc(size); }
  static void* resize(void* block, size_t size) { return std::realloc(block, size); }
  static void free(void* block) { std::free(block); }
};

struct EmptyCalls {
  static constexpr bool kReal = false;
  static void* allocate(size_t size) { return empty_malloc(size); }
  static void* resize(void* block, size_t size) { return empty_realloc(block, size); }
  static void free(void* block) { empty_free(block); }
};

// Makes whole blocks resident, so that the peak is that of a program which uses its memory.
struct FillingCalls : PlainCalls {
  static void* allocate(size_t size) { return filled(std::malloc(size), size); }
  static void* resize(void* block, size_t size) { return filled(std::realloc(block, size), size); }

 private:
  static void* filled(void* block, size_t size) {
    if (block != nullptr) touch_pages(block, size);
    return block;
  }
};

// Turns `load(calls, options)` into a Load::run.
template <class Generic>
auto with_calls(Generic load) {
  return [load](const Options& options) -> Result {
    if (options.empty) {
      touch_pages(empty_malloc(kLarge.most), kLarge.most);
      return load(EmptyCalls{}, options);
    }
    if (options.footprint) return load(FillingCalls{}, options);
    return load(PlainCalls{}, options);
  };
}

inline void* granted(void* block) {
  if (block == nullptr) [[unlikely]] {
    fail("out of memory");
  }
  return block;
}

inline void* stamp(void* block, uint64_t owner) {
  *static_cast<volatile uint64_t*>(granted(block)) = owner;
  return block;
}

// Programs read a block before they free it. Leaving that out would charge the cache miss only to
// the allocators that keep their free lists inside the blocks.
template <class Calls>
void check_stamp(void* block, uint64_t owner) {
  if (*static_cast<volatile uint64_t*>(block) != owner && Calls::kReal) [[unlikely]] {
    std::abort();  // the block had two owners
  }
}

template <class Calls>
void* acquire(size_t size, uint64_t owner) {
  return stamp(Calls::allocate(size), owner);
}

template <class Calls>
void release(void* block, uint64_t owner) {
  check_stamp<Calls>(block, owner);
  Calls::free(block);
}

// Blocks of many classes that are never used or freed. They only take room.
template <class Calls>
void add_ballast(size_t bytes) {
  constexpr Sizes kBallast{16, 4 * KiB};
  Random random(0);
  for (size_t left = kBallast.count_in(bytes); left > 0; --left) {
    acquire<Calls>(kBallast.pick(random.next()), 0);
  }
}

// Under --prewarm: allocates, touches and frees a working set and half as much again. It frees in
// order, which leaves the allocator's lists at their tidiest.
inline void prewarm(const Options& options, Sizes sizes, size_t count) {
  if (!options.prewarm) return;
  Random random(0);
  const auto blocks = scratch<void*>(count + count / 2);
  for (void*& block : blocks) block = acquire<FillingCalls>(sizes.pick(random.next()), 0);
  for (void* block : blocks) release<FillingCalls>(block, 0);
}

}  // namespace hugeslab::bench
