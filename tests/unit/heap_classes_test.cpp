// Size classes, and where in the cache their blocks start.
#include <set>

#include "heap_fixture.hpp"

namespace hugeslab::heap {
namespace {

TEST(SizeClasses, EveryRequestFitsIsAlignedAndWastesLittle) {
  for (size_t alignment = 1; alignment <= kSlabSize; alignment *= 2) {
    for (size_t size = 1; size <= 256 * KiB; ++size) {
      const unsigned tag = tag_for(size, alignment);
      const size_t least =
          round_up(std::max(size, kMinAlignment), std::max(alignment, kMinAlignment));
      const size_t most = alignment <= kMinAlignment ? least + least / 4 : 2 * least;
      const bool quick = std::max(size, alignment) < kQuicklyAligned;
      if (!is_small(tag) || kClasses[tag].size < size || kClasses[tag].size > most ||
          kClasses[tag].alignment() < alignment ||
          (quick && aligned_class_of(size, alignment) != tag)) {
        FAIL() << size << " aligned to " << alignment;
      }
    }
  }
  EXPECT_EQ(tag_for(kMaxSmall + 1, 16), kLargeTag);
  EXPECT_EQ(tag_for(1, 2 * kSlabSize), kLargeTag);
}

TEST(SizeClasses, APowerOfTwoIsAlignedToItselfUpToASlab) {
  for (size_t size = 16; size <= kSlabSize; size *= 2) {
    EXPECT_EQ(kClasses[class_of(size)].size, size);
    EXPECT_EQ(kClasses[class_of(size)].alignment(), size);
  }
}

TEST(SizeClasses, RunsWasteLittleAndDivideExactly) {
  for (const SizeClass& shape : std::span(kClasses).subspan(1)) {
    const size_t bytes = shape.tiles * kTileSize;
    EXPECT_LE(bytes - size_t{shape.blocks} * shape.size, bytes / 16) << shape.size;
    Record record = {};
    record.reciprocal = shape.reciprocal;
    for (size_t offset = 0; offset < kMaxRunTiles * kTileSize; offset += kMinAlignment) {
      const uint64_t place = record.place_of(reinterpret_cast<void*>(offset));
      const size_t into = offset % shape.size;
      if (into == 0 ? !Record::is_start(place) || place >> 32 != offset / shape.size
                    : Record::is_start(place) && shape.size <= kSlabSize) {
        FAIL() << offset << " in blocks of " << shape.size;
      }
    }
  }
}

// The share of the blocks' first lines that a cache of 8 ways can't hold.
double evicted(const std::vector<void*>& blocks, size_t sets) {
  std::vector<size_t> lines(sets);
  for (void* block : blocks) ++lines[reinterpret_cast<uintptr_t>(block) / kCacheLine % sets];
  size_t lost = 0;
  for (const size_t count : lines) lost += count > 8 ? count : 0;
  return static_cast<double>(lost) / static_cast<double>(blocks.size());
}

TEST(CacheSets, TheHeadsOfEqualBlocksSpreadOverThem) {
  const PretendCpu cpu;
  std::set<size_t> sizes = {1000,    4000,      40'000,    128 * KiB, 256 * KiB,
                            300'000, 512 * KiB, 1'000'000, MiB,       3 * MiB};
  for (const SizeClass& shape : std::span(kClasses).subspan(4)) sizes.insert(shape.size);
  for (const size_t size : sizes) {
    if (std::has_single_bit(size) && size <= kSlabSize) continue;
    Rig rig(kFrontKinds.back(), with_cpus(1, 2 * GiB));
    auto blocks = rig.allocate_many(size, 256);
    EXPECT_LE(evicted(blocks, 64), 0.15) << size << " in 32 KiB";
    if (size > MiB) continue;
    for (void* block : rig.allocate_many(size, 1500 - 256)) blocks.push_back(block);
    EXPECT_LE(evicted(blocks, 1024), 0.15) << size << " in 512 KiB";
  }
}

}  // namespace
}  // namespace hugeslab::heap
