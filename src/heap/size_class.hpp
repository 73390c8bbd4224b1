// The heap's geometry: slabs, size classes, and the tags that name them.
#pragma once

#include <array>
#include <bit>
#include <cstdint>

#include "os/units.hpp"

namespace hugeslab::heap {

inline constexpr unsigned kSlabShift = 16;
inline constexpr size_t kSlabSize = size_t{1} << kSlabShift;
inline constexpr size_t kSlabsPerSuperSlab = kHugePage / kSlabSize;

inline constexpr size_t kMinAlignment = 16;
inline constexpr size_t kMaxSmall = 256 * KiB;  // tiny and mid; anything larger is a run of slabs
inline constexpr size_t kMaxBlocksPerRun = kSlabSize / kMinAlignment;

// One byte per slab. The tag of a slab of small blocks is their size class, 1 to kLastClass.
using Tag = uint8_t;
inline constexpr Tag kNoTag = 0;  // free, metadata, or the inside of a large block
inline constexpr unsigned kLastClass = 84;
inline constexpr Tag kLargeTag = kLastClass + 1;  // the first slab of a large block
inline constexpr unsigned kTagCount = kLargeTag + 1;

constexpr bool is_small(unsigned tag) { return tag != kNoTag && tag <= kLastClass; }

// A class's blocks lie back to back in a run of slabs, so they are as aligned as their size is.
struct SizeClass {
  uint32_t size;
  uint16_t blocks;  // per run
  uint16_t slabs;   // per run: the fewest that waste at most 1/16
  uint64_t reciprocal;

  // offset / size, which is exact as long as offset * size < 2^40.
  constexpr size_t index_of(size_t offset) const { return offset * reciprocal >> 40; }
};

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
    const bool skewed = round > 2 * KiB && round < 32 * KiB && tag % 2 != 0;
    const uint32_t size = round + (skewed ? kCacheLine : 0);
    uint16_t slabs = 1;
    while (slabs * kSlabSize % size > slabs * kSlabSize / 16) ++slabs;
    classes[tag] = {size, static_cast<uint16_t>(slabs * kSlabSize / size), slabs,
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

// Large blocks that may be cached have 16 lengths to each doubling, so that one fits the next
// request. Longer ones take just the slabs that they need.
inline constexpr size_t kMaxCachedSlabs = 8 * MiB / kSlabSize;
inline constexpr size_t kLargeSteps = 16;

constexpr unsigned step_shift(size_t slabs) {
  return std::bit_width((slabs - 1) / kLargeSteps | 1) - 1;
}

constexpr size_t slabs_for(size_t size) {
  const size_t slabs = size == 0 ? 1 : (size - 1) / kSlabSize + 1;
  return slabs > kMaxCachedSlabs ? slabs : round_up(slabs, size_t{1} << step_shift(slabs));
}

// The usable size of that block. `size` is at most PTRDIFF_MAX.
constexpr size_t rounded_size(size_t size, size_t alignment = kMinAlignment) {
  const unsigned tag = tag_for(size, alignment);
  return tag == kLargeTag ? slabs_for(size) * kSlabSize : kClasses[tag].size;
}

}  // namespace hugeslab::heap
