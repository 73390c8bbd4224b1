// What a node counts, for both of its zones. The slow paths keep it, and the fast paths nothing.
#pragma once

#include "heap/layout.hpp"
#include "heap/size_class.hpp"

namespace hugeslab::heap {

struct Usage {
  struct alignas(kCacheLine) Class {
    Relaxed<size_t> blocks;  // out of their runs: live or cached.
    Relaxed<size_t> peak_blocks;
    Relaxed<size_t> tiles;
  };
  enum ZoneIndex { kArena, kGrowth };

  size_t tiles() const {
    return less((slabs[kArena] + slabs[kGrowth]) * kTilesPerSlab, free_tiles);
  }

  // Holes count as room while the arena has a free slab. After that they have proved of no use.
  void note_peak() {
    const bool full = slabs[kArena] >= arena_slabs;
    peak_tiles.raise(full ? (slabs[kArena] + slabs[kGrowth]) * kTilesPerSlab : tiles());
  }

  Class classes[kLastClass + 1];
  Relaxed<size_t> slabs[2];    // wholly or partly in use, in each zone
  Relaxed<size_t> free_tiles;  // within those
  Relaxed<size_t> peak_tiles;
  Relaxed<size_t> large_blocks;
  size_t arena_slabs = SIZE_MAX;  // less the metadata
};

// Whether much of the memory in a node's runs is free. One core sums that up, a few classes at a
// time.
class Survey {
 public:
  void advance(const Usage& usage) {
    for (unsigned step = 0; step < kClassesPerStep; ++step) {
      const unsigned tag = 1 + visits_.bump() % kLastClass;
      const Usage::Class& each = usage.classes[tag];
      const size_t sum = sum_ + less(each.tiles * kTileSize, each.blocks * kClasses[tag].size);
      if (tag == kLastClass) strands_much_ = sum > usage.tiles() * kTileSize / 8 + kHarmlessBytes;
      sum_ = tag == kLastClass ? 0 : sum;
    }
  }
  bool strands_much() const { return strands_much_; }

 private:
  static constexpr unsigned kClassesPerStep = 2;
  static constexpr size_t kHarmlessBytes = 4 * MiB;

  Relaxed<size_t> sum_;
  Relaxed<uint32_t> visits_;
  Relaxed<bool> strands_much_;
};

}  // namespace hugeslab::heap
