// Blocks of whole tiles.

#include "heap_fixture.hpp"

namespace hugeslab::heap {
namespace {

using LargeBlocks = HeapFixture;
INSTANTIATE_TEST_SUITE_P(Heap, LargeBlocks, testing::ValuesIn(kFrontKinds),
                         testing::PrintToStringParamName());

TEST_P(LargeBlocks, SmallBlocksThatStayDoNotSplitTheRoomOfLargeOnes) {
  Rig& rig = build(with_cpus(2, 64 * MiB));
  std::vector<void*> large;
  for (int round = 0; round < 40; ++round) {
    cpu_.move_to(round % 2);
    large.push_back(rig.allocate(MiB));
    rig.allocate_many(16 << round % 10, 20);
  }
  rig.release_all(large);
  EXPECT_NE(rig.allocate(54 * MiB), nullptr);
}

TEST_P(LargeBlocks, ALargeBlockGrowsAndShrinksInPlace) {
  Rig& rig = build(with_cpus(1, 64 * MiB));
  void* const block = rig.allocate(MiB);
  for (size_t size = MiB; size <= 48 * MiB; size += 100'000) {
    ASSERT_TRUE(rig->resize(block, size)) << size;
    ASSERT_GE(rig->usable_size(block), size);
    rig.allocate(size % 5000);
  }
  EXPECT_TRUE(rig->resize(block, MiB));
  EXPECT_NE(rig.allocate(46 * MiB), nullptr);
  EXPECT_FALSE(rig->resize(block, 2 * MiB));
}

TEST_P(LargeBlocks, AFreedLargeBlockServesTheNextOfItsLengthOnAnyCpu) {
  Rig& rig = build(with_cpus(2, 512 * MiB));
  for (size_t size = 300 * KiB; size <= 8 * MiB; size += size / 8) {
    void* const block = std::memset(rig.allocate(size), 0xa5, size);
    rig.release(block);
    EXPECT_EQ(rig.totals().live_bytes, 0U);
    EXPECT_EQ(rig->usable_size(block), 0U);
    EXPECT_EQ(rig->validate(), "");

    cpu_.move_to(1);
    ASSERT_EQ(rig.allocate({.size = size - 100, .zeroed = true}), block) << size;
    EXPECT_TRUE(is_zero(block, size));
    rig.release(block);
    cpu_.move_to(0);
  }
}

TEST_P(LargeBlocks, FreedLargeBlocksGiveWay) {
  Rig& rig = build({.nodes = {256 * MiB}, .cpus = {{0}}, .reserve_bytes = GiB});
  const auto blocks = rig.allocate_many(MiB, 4);
  rig.release_all({blocks[1], blocks[2], blocks[3]});
  EXPECT_TRUE(rig->resize(blocks[0], 3 * MiB));

  void* const aligned = rig.allocate({.size = MiB, .alignment = 8 * MiB});
  EXPECT_EQ(reinterpret_cast<uintptr_t>(aligned) % (8 * MiB), 0U);
  rig.release_all({blocks[0], aligned});
  EXPECT_NE(rig.allocate_all(), nullptr);
  EXPECT_EQ(rig.totals().grown_bytes, 0U);
  EXPECT_EQ(rig->events.drains, 0U);
}

TEST_P(LargeBlocks, OneLargeBlockDoesNotSplitAnEmptyArena) {
  Rig& rig = build(with_cpus(1, 256 * MiB));
  const auto expect_room_beside = [&](size_t size) {
    void* const kept = rig.allocate(size);
    const auto most = rig.allocate_many(224 * MiB, 1);
    EXPECT_EQ(most.size(), 1U) << size;
    rig.release_all(most);
    rig.release(kept);
  };
  for (const int first : {0, 57, 115, 222}) {
    auto blocks = rig.allocate_many(MiB, 230);
    std::rotate(blocks.begin(), blocks.begin() + first, blocks.end());
    rig.release_all(blocks);
    expect_room_beside(MiB);
  }
  for (size_t slabs = 5; slabs <= 128; ++slabs) {
    rig.release_all(rig.allocate_many(slabs * kSlabSize, 8));
  }
  expect_room_beside(7 * MiB);
}

// Each leaves a gap that would hold the next, but for its alignment.
TEST_P(LargeBlocks, AnAlignedSearchDoesNotVisitEveryGap) {
  Rig& rig = build(with_cpus(1, GiB));
  const Request request = {.size = 60 * KiB, .alignment = 128 * KiB};
  for (int count = 0; count < 6000; ++count) ASSERT_NE(rig.allocate(request), nullptr);
  // The search would fault if it read the map of the gaps in the middle.
  const auto words = rig->nodes()[0]->arena.space.map().words();
  auto* const page = const_cast<FreeMap::Word*>(&words[words.size() / 2]);
  char* const start =
      reinterpret_cast<char*>(page) - reinterpret_cast<uintptr_t>(page) % os::page_size();
  if (os::page_size() > 4 * KiB) return;
  ASSERT_EQ(mprotect(start, 1, PROT_NONE), 0);
  EXPECT_NE(rig.allocate(request), nullptr);
  ASSERT_EQ(mprotect(start, 1, PROT_READ | PROT_WRITE), 0);
}

TEST_P(LargeBlocks, AnAlignedRequestFindsTheOnlyFitAmongManyGaps) {
  Rig& rig = build(with_cpus(1, 64 * MiB));
  const Gaps gaps(rig, [](size_t slab) { return slab == 800 || slab % 4 == 2; });
  void* const block = rig.allocate({.size = 60 * KiB, .alignment = 256 * KiB});
  EXPECT_EQ(block, rig.arena().data() + 800 * kSlabSize);
}

TEST_P(LargeBlocks, ABlockCutToNextToNothingLeavesItsNewNeighbourAlone) {
  Rig& rig = build(with_cpus(1, 64 * MiB));
  void* const block = rig.allocate(MiB);
  ASSERT_TRUE(rig->resize(block, 100));
  void* const neighbour = rig.allocate(MiB);
  ASSERT_TRUE(rig->resize(block, 1));
  EXPECT_EQ(rig->usable_size(neighbour), MiB);
}

}  // namespace
}  // namespace hugeslab::heap
