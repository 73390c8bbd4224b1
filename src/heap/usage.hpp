// What a node counts, for both of its zones, as runs open and retire. Blocks are counted by fronts.
#pragma once

#include "heap/layout.hpp"
#include "heap/size_class.hpp"

namespace hugeslab::heap {

// Its blocks are over half a slab, so that they need long rows of tiles, as large ones do.
inline constexpr unsigned kFirstLongClass = class_of(kSlabSize / 2) + 1;

struct Usage {
  struct alignas(kCacheLine) Class {
    Relaxed<size_t> tiles;
    Relaxed<size_t> peak_tiles;
    Relaxed<size_t> blocks;  // the share of Front::out of threads that had no front at hand
    Relaxed<uint16_t> runs_opened;
  };
  enum ZoneIndex { kArena, kGrowth };

  // Of a zone. One word, so that one atomic changes both counts.
  struct Used {
    static constexpr uint64_t of(size_t tiles, bool large) {
      return tiles + (large ? uint64_t{tiles} << 32 : 0);
    }
    size_t tiles() const { return static_cast<uint32_t>(word); }
    size_t large_tiles() const { return word >> 32; }
    size_t small_tiles() const {
      const uint64_t both = word;
      return static_cast<uint32_t>(both) - (both >> 32);
    }

    Relaxed<uint64_t> word;
  };

  // As a run opens or retires.
  void count_run(unsigned tag, ptrdiff_t tiles) {
    classes[tag].peak_tiles.raise(classes[tag].tiles.add(tiles));
    if (tag >= kFirstLongClass) long_tiles.add(tiles);
  }
  size_t tiles() const { return used[kArena].tiles() + used[kGrowth].tiles(); }

  Class classes[kTagCount];
  Used used[2];
  Relaxed<size_t> peak_tiles;
  Relaxed<size_t> long_tiles;  // in runs of the classes from kFirstLongClass on
};

}  // namespace hugeslab::heap
