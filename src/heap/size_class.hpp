// The heap's geometry: tiles, slabs and size classes.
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
inline constexpr size_t kTilesPerSuperSlab = kHugePage / kTileSize;

inline constexpr size_t kMinAlignment = 16;
inline constexpr size_t kMaxRunTiles = 128;
inline constexpr size_t kMaxBlocksPerRun = kTileSize / kMinAlignment;

// Programs touch the start of a block most, and blocks at round addresses would all start in the
// same few cache sets. So a run or a large block starts some lines into its first tile: its colour.
inline constexpr size_t kColours = 64;  // of a run; a large block may start at any line

enum Kind {
  kColoured,
  kOneLess,  // a run leaves a block out, or it would have no room for colours
  kRound,    // no colours, and as aligned as its size, up to a slab
};

struct SizeClass {
  constexpr SizeClass(uint32_t bytes = 0, uint8_t run_tiles = 0, Kind kind = kColoured)
      : size(bytes), tiles(run_tiles) {
    if (size == 0) return;
    reciprocal = ceil_div(uint64_t{1} << 32, size);
    blocks = (tiles * kTileSize - (kind == kOneLess ? size : 0)) / size;
    log_alignment = std::countr_zero(size | (kind == kRound ? kSlabSize : kCacheLine));
  }

  constexpr size_t alignment() const { return size_t{1} << log_alignment; }
  // How many colours fit into what the blocks leave of a run.
  constexpr size_t colours(size_t run_tiles, size_t run_blocks) const {
    const size_t spare = run_tiles * kTileSize - run_blocks * size;
    return alignment() > kCacheLine ? 1 : std::min(spare / kCacheLine + 1, kColours);
  }

  uint32_t size;
  uint8_t log_alignment = 0;
  uint8_t tiles;  // of a run
  uint16_t blocks = 0;
  uint32_t reciprocal = 0;
};

// Steps of 16 bytes to 256, then about eight to each doubling, and four from 64 KiB. From 1 KiB a
// block is an odd number of cache lines. Each run is about the shortest that wastes under 6%, and
// whose blocks and colours cover the cache's sets evenly. Round classes serve only aligned
// requests, and the powers of two up to a slab.
// clang-format off
inline constexpr SizeClass kClasses[] = {
    {},
    {16, 1}, {32, 1}, {48, 1}, {64, 1}, {80, 1}, {96, 1}, {112, 1}, {128, 1, kRound},
    {144, 1}, {160, 1}, {176, 1}, {192, 1}, {208, 1}, {224, 1}, {240, 1, kOneLess}, {256, 1, kRound},
    {288, 1}, {320, 1}, {352, 1}, {384, 2}, {416, 1}, {448, 2}, {496, 1}, {512, 1, kRound},
    {576, 2}, {640, 2}, {704, 2}, {768, 2, kRound}, {832, 2}, {896, 2}, {1008, 4},
    {1024, 1, kRound}, {1088, 3}, {1216, 2}, {1344, 5}, {1472, 3}, {1536, 3, kRound}, {1600, 2},
    {1728, 3}, {1856, 3}, {1984, 4}, {2048, 1, kRound}, {2240, 5}, {2496, 5}, {2624, 2}, {2880, 4},
    {3072, 3, kRound}, {3136, 5}, {3392, 3}, {3648, 5}, {4032, 16}, {4096, 1, kRound}, {4416, 5},
    {4800, 3}, {5184, 9}, {5696, 5}, {6144, 3, kRound}, {6336, 7}, {6976, 7}, {7616, 14},
    {8000, 14}, {8192, 1, kRound}, {8768, 10}, {9920, 5}, {10944, 7}, {11584, 10},
    {12288, 3, kRound}, {13120, 5}, {14656, 9}, {15936, 14}, {16384, 2, kRound}, {18112, 9},
    {19392, 12}, {20544, 13}, {22208, 11}, {24128, 15}, {24576, 3, kRound}, {26816, 10},
    {29760, 11}, {32768, 4, kRound}, {33216, 17}, {37696, 14}, {43072, 11}, {46144, 17},
    {49152, 6, kRound}, {52032, 13}, {59072, 15}, {65536, 8, kRound}, {69952, 9}, {86336, 11},
    {98304, 12, kRound}, {102720, 13}, {119104, 15}, {131072, 16, kRound}, {135488, 17},
    {168256, 21}, {196608, 24, kRound}, {201024, 25}, {233792, 29}, {262144, 32, kRound},
    {266560, 33}};
// clang-format on

// What a tile's tag can say. Between these two are the classes.
inline constexpr unsigned kNoTag = 0;  // no block starts in this tile
inline constexpr unsigned kLargeTag = std::size(kClasses);
inline constexpr unsigned kLastClass = kLargeTag - 1;
inline constexpr unsigned kTagCount = kLargeTag + 1;
inline constexpr size_t kMaxSmall = kClasses[kLastClass].size;  // tiny and mid

constexpr bool is_small(unsigned tag) { return tag - 1 < kLastClass; }

// A table for all small sizes: a mix of tiny and mid requests then has no branch to mispredict.
[[gnu::visibility("hidden")]] inline constexpr auto kClassBySize = [] {
  std::array<uint8_t, kMaxSmall / kMinAlignment + 1> table = {};
  unsigned least = 1;
  for (size_t step = 0; step < table.size(); ++step) {
    const size_t size = step * kMinAlignment;
    least += kClasses[least].size < size;
    const bool promised = kClasses[least].alignment() == size;
    table[step] = least + (kClasses[least].alignment() > 2 * kCacheLine && !promised);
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
  if (size > kMaxSmall) return kLargeTag;
  unsigned tag = class_of(size);
  if (kClasses[tag].alignment() >= alignment) [[likely]]
    return tag;
  if (alignment > kSlabSize) return kLargeTag;
  tag = std::max(class_of(std::max(size, alignment)) - 1, 1U);
  while (tag != kLargeTag && (kClasses[tag].size < size || kClasses[tag].alignment() < alignment)) {
    ++tag;
  }
  return tag;
}

// The same without a branch, where both the size and the alignment are under this.
inline constexpr size_t kQuicklyAligned = 4 * KiB;
[[gnu::visibility("hidden")]] inline constexpr auto kClassByAlignment = [] {
  std::array<uint8_t, kQuicklyAligned> table = {};
  for (size_t at = 0; at < table.size(); ++at)
    table[at] = tag_for((at | (kMinAlignment - 1)) + 1, size_t{1} << at % kMinAlignment);
  return table;
}();

// The alignment's logarithm takes the place of the size's lowest bits.
constexpr unsigned aligned_class_of(size_t size, size_t alignment) {
  const unsigned step = (size - 1) & (kQuicklyAligned - kMinAlignment);
  return kClassByAlignment[step | static_cast<unsigned>(__builtin_ctzl(alignment))];
}

// A large block has a tile more, for its colour, and an odd number of tiles, which spreads a row of
// equal ones over the sets of the outer caches. An aligned one has neither. No two start in one
// slab.
constexpr size_t large_tiles(size_t size, bool coloured) {
  const size_t tiles = size / kTileSize + (size % kTileSize != 0);
  return std::max(tiles + coloured, kTilesPerSlab) | size_t{coloured};
}
constexpr size_t large_size(size_t tiles, bool coloured) { return (tiles - coloured) * kTileSize; }

// What a large block adds to their count, whose upper half counts those with a colour.
constexpr ptrdiff_t large_count(bool coloured) { return 1 + (ptrdiff_t{coloured} << 32); }

// The usable size of the block that serves a request. `size` is at most PTRDIFF_MAX.
constexpr size_t rounded_size(size_t size, size_t alignment = kMinAlignment) {
  const unsigned tag = tag_for(size, alignment);
  const bool coloured = alignment <= kCacheLine;
  return tag != kLargeTag ? kClasses[tag].size : large_size(large_tiles(size, coloured), coloured);
}

}  // namespace hugeslab::heap
