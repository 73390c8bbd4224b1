// A SuperSlab's header: what the heap keeps for each of its tiles, apart from the tiles themselves.
#pragma once

#include "heap/marks.hpp"
#include "heap/size_class.hpp"

namespace hugeslab::heap {

// Only a tile in which a block starts has a tag other than kNoTag.
struct Tag {
  // Added to the class of a tile whose blocks `free` must not take on its fast path: Heap::watch.
  static constexpr uint8_t kWatched = 0x80;

  unsigned get() const { return kind % kWatched; }

  Relaxed<uint8_t> kind;
};
static_assert(kTagCount <= Tag::kWatched);

// Of a run's tile with a tag. The plain fields change only while no block of its run is out.
struct alignas(32) Record {
  static constexpr uint16_t kSeveralCpus = UINT16_MAX;

  // A block's index is in the upper half. The lower is under a run's size if a block starts there,
  // and for blocks of up to a slab, only then.
  uint64_t place_of(const void* block) const {
    return uint64_t{static_cast<uint32_t>(reinterpret_cast<uintptr_t>(block)) - origin} *
           reciprocal;
  }
  static bool is_start(uint64_t place) {
    return static_cast<uint32_t>(place) < kMaxRunTiles * kTileSize;
  }

  Record& run() { return *reinterpret_cast<Record*>(reinterpret_cast<char*>(this) - back); }
  size_t colour() const { return origin % kTileSize; }  // in bytes

  ByteLine* lines;      // of the run's marks; null if those are packed
  uint32_t origin;      // the low half of the first block's address
  uint32_t reciprocal;  // 2^32 / size
  uint16_t back;        // in bytes, to the record of the run's first tile, which has the rest

  Relaxed<int16_t> out;   // blocks without a mark; only a hint, since a race may lose a count
  Relaxed<uint16_t> cpu;  // that last took from it or made it collect
  uint16_t blocks;
  uint16_t tiles;
  std::atomic<bool> held;  // by a thread, or by the list of its class; then the run collects
};
static_assert(sizeof(Record) == 32);

// Of the slab in which a large block starts.
struct Large {
  uint32_t tiles;
  uint32_t spare : 31;    // of those: headroom, which was not asked for
  uint32_t coloured : 1;  // it has set room aside for its colour
};

}  // namespace hugeslab::heap
