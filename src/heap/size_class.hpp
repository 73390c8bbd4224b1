// The heap's geometry: slabs, tiles, size classes, and the tags that name them.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

#include "os/units.hpp"

namespace hugeslab::heap {

inline constexpr unsigned kTileShift = 13;
inline constexpr size_t kTileSize = size_t{1} << kTileShift;
inline constexpr size_t kTilesPerSlab = 8;
inline constexpr size_t kSlabSize = kTilesPerSlab * kTileSize;
inline constexpr size_t kSlabsPerSuperSlab = kHugePage / kSlabSize;

inline constexpr size_t kMinAlignment = 16;
inline constexpr size_t kMaxSmall = 256 * KiB;  // tiny and mid; anything larger takes whole slabs
inline constexpr size_t kMaxBlocksPerRun = kTileSize / kMinAlignment;

// Up to here, a size that is a multiple of some alignment has a class that is one too.
inline constexpr size_t kMaxRoundSize = 2 * KiB;

// One byte per tile. The tag of a tile of small blocks is their size class, 1 to kLastClass.
using Tag = uint8_t;
inline constexpr Tag kNoTag = 0;  // free, metadata, or the inside of a large block
inline constexpr unsigned kLastClass = 84;
inline constexpr Tag kLargeTag = kLastClass + 1;  // the first tile of a large block
inline constexpr unsigned kTagCount = kLargeTag + 1;
// Added to the tag of a tile whose blocks `free` must not take on its fast path: see Heap::watch.
inline constexpr Tag kWatched = 0x80;
static_assert(kTagCount <= kWatched);

constexpr bool is_small(unsigned tag) { return tag != kNoTag && tag <= kLastClass; }

// How many tiles a new run takes, by where it goes.
struct RunLengths {
  uint8_t in_hole;   // among the free tiles of slabs that are in use; 0 if it never goes there
  uint8_t in_slabs;  // in free slabs

  bool operator==(const RunLengths&) const = default;
};

// A class's blocks lie back to back in a run of tiles, so they are as aligned as their size is.
struct SizeClass {
  uint32_t size;
  uint16_t blocks;  // in a run of tiles.in_slabs
  RunLengths tiles;
  uint64_t reciprocal;

  // offset / size, which is exact as long as offset * size < 2^40.
  constexpr size_t index_of(size_t offset) const { return offset * reciprocal >> 40; }
  // Zero if a block starts at that offset, which is under 2^21.
  constexpr size_t misfit(size_t offset) const { return offset * reciprocal & 0xffffe00000; }
};

// The shortest runs that waste little. Zone makes them longer where that does no harm.
constexpr RunLengths run_lengths_for(size_t size) {
  const auto wastes_little = [&](size_t tiles) {
    return tiles * kTileSize % size <= tiles * kTileSize / 32;
  };
  size_t tiles = 1;  // a power of two or whole slabs, so that runs of one class leave no gaps
  while (!wastes_little(tiles)) {
    tiles += std::min(tiles, kTilesPerSlab);
  }
  size_t hole = std::min<size_t>(tiles, kTilesPerSlab / 2);
  while (hole < kTilesPerSlab && !wastes_little(hole)) ++hole;
  return {static_cast<uint8_t>(hole % kTilesPerSlab), static_cast<uint8_t>(tiles)};
}

// Steps of 16 bytes to 256, then eight to each doubling, and four from 32 KiB.
//
// Programs touch the start of a block most, and multiples of a round size would all start in the
// same few cache sets. So from 2 to 32 KiB every other class is a line longer. The rest stay round,
// for aligned requests.
inline constexpr auto kClasses = [] {
  std::array<SizeClass, kLastClass + 1> classes = {};
  uint32_t round = 0;
  for (unsigned tag = 1; tag <= kLastClass; ++tag) {
    round += round < 256 ? 16 : std::bit_floor(round) / (round < 32 * KiB ? 8 : 4);
    const bool skewed = round > kMaxRoundSize && round < 32 * KiB && tag % 2 != 0;
    const uint32_t size = round + (skewed ? kCacheLine : 0);
    const RunLengths tiles = run_lengths_for(size);
    classes[tag] = {size, static_cast<uint16_t>(tiles.in_slabs * kTileSize / size), tiles,
                    ceil_div(uint64_t{1} << 40, size)};
  }
  return classes;
}();
static_assert(kClasses[kLastClass].size == kMaxSmall);

// A table for all small sizes: a mix of tiny and mid requests then has no branch to mispredict.
[[gnu::visibility("hidden")]] inline constexpr auto kClassBySize = [] {
  std::array<Tag, kMaxSmall / kMinAlignment + 1> table = {};
  Tag tag = 1;
  for (size_t step = 0; step < table.size(); ++step) {
    if (step * kMinAlignment > kClasses[tag].size) ++tag;
    table[step] = tag;
  }
  return table;
}();

constexpr unsigned class_of(size_t size) {
  return kClassBySize[(size + kMinAlignment - 1) / kMinAlignment];
}

// Whether a small block of `usable` bytes holds `size` without much waste.
constexpr bool suits_small(size_t usable, size_t size) {
  return size <= usable && kClasses[class_of(size)].size > usable / 2;
}

// The tag of the block that serves a request. `alignment` is a power of two.
constexpr unsigned tag_for(size_t size, size_t alignment) {
  if (size > kMaxSmall || alignment > kSlabSize) return kLargeTag;
  unsigned tag = class_of(size > alignment ? size : alignment);
  while ((kClasses[tag].size & (alignment - 1)) != 0) ++tag;
  return tag;
}

constexpr size_t slabs_for(size_t size) { return size == 0 ? 1 : (size - 1) / kSlabSize + 1; }

// The usable size of that block. `size` is at most PTRDIFF_MAX.
constexpr size_t rounded_size(size_t size, size_t alignment = kMinAlignment) {
  const unsigned tag = tag_for(size, alignment);
  return tag == kLargeTag ? slabs_for(size) * kSlabSize : kClasses[tag].size;
}

}  // namespace hugeslab::heap
