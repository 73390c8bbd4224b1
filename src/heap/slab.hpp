// The free blocks of one run of slabs: a count, and a bitmap that says which.
//
// The count decides. A taker lowers it and only then looks for that many bits; a giver sets bits
// and only then raises it. So there are always at least as many bits as takers may look for, and a
// count that reaches the run's capacity proves that nobody holds or is about to touch any block.
// The class shares a word with the count, so that one compare-and-swap checks both. A run that was
// retired and opened again for the same class in between is as good as the old: there is no ABA.
#pragma once

#include <algorithm>
#include <bit>

#include "heap/layout.hpp"
#include "heap/size_class.hpp"

namespace hugeslab::heap {

class Slab {
 public:
  struct Taken {
    unsigned blocks = 0;
    unsigned left = 0;
  };
  enum class Given { kToPartial, kToExhausted, kRetired };

  // Sequentially consistent throughout: Zone's hints follow this word as RunMap's follow its own.
  void open(unsigned tag, unsigned free) { stock_.store(tag << 16 | free); }

  Taken take(unsigned tag, unsigned wanted) {
    for (uint32_t stock = stock_.load();;) {
      const unsigned free = free_in(stock, tag);
      const unsigned blocks = std::min(free, wanted);
      if (blocks == 0 || stock_.compare_exchange_weak(stock, stock - blocks)) {
        return {blocks, free - blocks};
      }
    }
  }

  // After kRetired the run is the caller's alone.
  Given give(unsigned tag, unsigned blocks) {
    for (uint32_t stock = stock_.load();;) {
      const unsigned free = free_in(stock, tag);
      const bool last = free + blocks == kClasses[tag].blocks;
      if (stock_.compare_exchange_weak(stock, last ? 0 : stock + blocks)) {
        return last ? Given::kRetired : free == 0 ? Given::kToExhausted : Given::kToPartial;
      }
    }
  }

  unsigned free_blocks(unsigned tag) const { return free_in(stock_.load(), tag); }
  unsigned open_for() const { return stock_.load() >> 16; }

 private:
  static unsigned free_in(uint32_t stock, unsigned tag) {
    return stock >> 16 == tag ? stock & 0xffff : 0;
  }

  std::atomic<uint32_t> stock_;  // tag << 16 | free blocks; 0 unless an open run starts here
};

// A run's count and the start of its bitmap share a cache line, and those lines lie close
// together. Classes of 160 bytes and up need nothing else.
struct alignas(kCacheLine) SlabLine {
  static constexpr size_t kWords = 7;

  Slab slab;
  std::atomic<uint64_t> bitmap[kWords];
};
static_assert(sizeof(SlabLine) == kCacheLine);

struct BitmapRest {
  std::atomic<uint64_t> bitmap[kMaxBlocksPerRun / 64 - SlabLine::kWords];
};

}  // namespace hugeslab::heap
