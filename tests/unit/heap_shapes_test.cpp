// Whole heaps of shapes that the machine doesn't have, driven by one thread that plays every CPU.
#include <random>

#include "heap_fixture.hpp"

namespace hugeslab::heap {
namespace {

using Shapes = HeapFixture;
INSTANTIATE_TEST_SUITE_P(Heap, Shapes, testing::ValuesIn(kFrontKinds),
                         testing::PrintToStringParamName());

TEST_P(Shapes, OnlyTheRseqFrontHasAFastPath) {
  Rig& rig = build(with_cpus(1, 8 * MiB));
  void* const block = rig.allocate(64);
  EXPECT_EQ(rig->try_release(block), GetParam() == FrontKind::kRseq);
  int foreign = 0;
  EXPECT_FALSE(rig->try_release(nullptr));
  EXPECT_FALSE(rig->try_release(&foreign));
  EXPECT_FALSE(rig->release(&foreign));
}

TEST_P(Shapes, AThreadWithoutRseqIsServedToo) {
  Rig& rig = build({});
  cpu_.move_to(PretendCpu::kUnregistered);
  for (const size_t size : kTinyMidAndLarge) {
    const auto blocks = rig.allocate_many(size, 20);
    EXPECT_EQ(blocks.size(), 20U);
    rig.release_all(blocks);
  }
  EXPECT_TRUE(rig.is_whole());
}

TEST_P(Shapes, BlocksFreedOnAnotherNodeGoHome) {
  Rig& rig = build(kTwoNodes);
  for (const size_t size : kTinyMidAndLarge) {
    const size_t count = std::min<size_t>(3000, 8 * MiB / size);
    // Several times the node's size, so the blocks do have to come back.
    for (unsigned round = 0; round < 12; ++round) {
      const unsigned node = round % 2;
      cpu_.move_to(node);
      const auto blocks = rig.allocate_many(size, count);
      ASSERT_EQ(count_on(node, blocks), count) << size;
      cpu_.move_to(1 - node);
      rig.release_all(blocks);
    }
  }
  EXPECT_EQ(rig->nodes()[0]->spills + rig->nodes()[1]->spills, 0U);
  EXPECT_EQ(rig->events.drains, 0U);
}

TEST_P(Shapes, SpillsStartWhenTheNodeIsFullAndAreCounted) {
  for (const size_t size : kTinyMidAndLarge) {
    Rig& rig = build({.nodes = {4 * MiB, 8 * MiB}, .cpus = {{0}, {1}}});
    const auto blocks = rig.allocate_many(size, 5 * MiB / size);
    const size_t local = count_on(0, blocks);
    EXPECT_GT(local * rounded_size(size), 3 * MiB) << size;
    EXPECT_EQ(count_on(0, {blocks.begin(), blocks.begin() + local}), local) << size;
    EXPECT_EQ(rig->nodes()[1]->spills, 5 * MiB / size - local) << size;
    EXPECT_EQ(rig->events.drains, 0U) << "an arena with room entered the kernel";

    rig.release_all(blocks);
    EXPECT_EQ(count_on(0, rig.allocate_many(size, local)), local) << size;
    EXPECT_EQ(rig->validate(), "");
  }
}

TEST_P(Shapes, ACpuWithoutANodeUsesTheNearestAndCountsAsSpilling) {
  Rig& rig = build({.nodes = {8 * MiB, 32 * MiB}, .cpus = {{0}, {1}, {.node = 1, .away = true}}});
  cpu_.move_to(2);
  for (const size_t size : kTinyMidAndLarge) {
    const size_t before = rig->nodes()[1]->spills;
    EXPECT_EQ(count_on(1, rig.allocate_many(size, 10)), 10U);
    EXPECT_GE(rig->nodes()[1]->spills, before + 10);
  }
}

TEST_P(Shapes, ANodeWithoutCpusIsUsedLast) {
  Rig& rig = build({.nodes = {4 * MiB, 4 * MiB}, .cpus = {{1}}});
  EXPECT_EQ(rig.node_of(rig.allocate(kSlabSize)), 1U);
  EXPECT_EQ((1 + rig.allocate_many(kSlabSize).size()) * kSlabSize, rig.capacity());
}

TEST_P(Shapes, ARequestForOneNodeGetsThatOrNothing) {
  Rig& rig = build({.nodes = {8 * MiB, 4 * MiB}, .cpus = {{0}, {1}}});
  std::vector<void*> blocks;
  while (void* block = rig.allocate({.size = 4 * KiB, .node = rig->nodes()[1]})) {
    blocks.push_back(block);
  }
  EXPECT_GT(blocks.size() * 4 * KiB, 3 * MiB);
  EXPECT_EQ(count_on(1, blocks), blocks.size());
  EXPECT_EQ(rig->nodes()[1]->spills, 0U);
}

TEST_P(Shapes, AFewBlocksOnEachOf192CpusLeaveTheArenaFree) {
  Rig& rig = build(with_cpus(192, 64 * MiB));
  for (int cpu = 0; cpu < 192; ++cpu) {
    cpu_.move_to(cpu);
    for (size_t size = 16; size <= 128; size += 16) ASSERT_NE(rig.allocate(size), nullptr);
  }
  EXPECT_GT(rig.allocate_many(MiB).size(), 48U);
}

TEST_P(Shapes, WhatEveryCallReadsLiesBetweenRoundAddresses) {
  Rig& rig = build(with_cpus(192, 64 * MiB));
  for (int cpu = 0; cpu < 192; ++cpu) {
    cpu_.move_to(cpu);
    const size_t offset = reinterpret_cast<uintptr_t>(&rig.front()) % KiB;
    EXPECT_GE(offset, kCacheLine);
    EXPECT_LE(offset + offsetof(Front, stacks[kTagCount]), KiB);
  }
}

TEST_P(Shapes, ACpuThatNeverRunsCostsNextToNothing) {
  const size_t few = build(with_cpus(8, 64 * MiB)).totals().metadata_bytes;
  EXPECT_LE(build(with_cpus(4096, 64 * MiB)).totals().metadata_bytes, few + kSlabSize);
  EXPECT_TRUE(build(with_cpus(4096, 2 * MiB)).is_whole());
}

TEST_P(Shapes, ACpuThatFindsNoRoomForAFrontIsServedWithout) {
  Rig& rig = build(with_cpus(64, 2 * MiB));
  auto blocks = rig.allocate_many(64);
  for (int cpu = 1; cpu < 64; ++cpu) {
    cpu_.move_to(cpu);
    rig.release(blocks.back());
    ASSERT_NE(blocks.back() = rig.allocate(64), nullptr) << cpu;
  }
  EXPECT_EQ(rig->fronts().of(63), nullptr);
  rig.release_all(blocks);
  EXPECT_NE(rig->fronts().of(63), nullptr);
  EXPECT_TRUE(rig.is_whole());
}

// A device may be given all of them.
TEST_P(Shapes, NoMetadataLiesAmongTheBlocksOfAFencedArena) {
  Rig& rig =
      build({.nodes = {8 * MiB}, .cpus = std::vector<Shape::Cpu>(256), .boundary_bytes = GiB});
  char* const first = rig->nodes()[0]->first_block();
  for (int cpu = 0; cpu < 256; ++cpu) {
    cpu_.move_to(cpu);
    const auto blocks = rig.allocate_many(16 << cpu % 8, 100);
    if (cpu % 64 == 63) std::fill(first, rig.arena().data() + rig.arena().size(), 0xa5);
    rig.release_all(blocks);
  }
  EXPECT_TRUE(rig.is_whole());
}

// So many that the zone runs out of lines to lend, and the later runs pack their marks.
TEST_P(Shapes, AnArenaFillsWithTheTiniestBlocksAndEmptiesAgain) {
  for (const size_t size : {16, 48, 112}) {
    Rig& rig = build(with_cpus(2, 4 * MiB));
    auto blocks = rig.allocate_many(size);
    EXPECT_EQ(blocks.size(), rig.capacity() / kTileSize * (kTileSize / size));
    std::ranges::shuffle(blocks, std::minstd_rand());
    const std::vector half(blocks.begin(), blocks.begin() + std::ssize(blocks) / 2);
    rig.release_all(half);
    EXPECT_EQ(rig->validate(), "");
    ASSERT_EQ(rig->allocate_batch(size, blocks.data(), half.size()), half.size());
    cpu_.move_to(size % 3 == 0);
    rig.release_all(blocks);
    EXPECT_NE(rig.allocate_all(), nullptr);
  }
}

TEST_P(Shapes, MemoryFreedInOneSizeServesAnotherOnAnotherCpu) {
  Rig& rig = build(with_cpus(4, 8 * MiB));
  int cpu = 0;
  for (const size_t size : {64 * KiB, size_t{64}, 3 * KiB, 40 * KiB, 320 * KiB, size_t{256}}) {
    cpu_.move_to(cpu++ % 4);
    const auto blocks = rig.allocate_many(size);
    EXPECT_GT(blocks.size() * rounded_size(size), rig.capacity() / 10 * 9) << size;
    rig.release_all(blocks);
  }
  EXPECT_EQ(rig->events.failures.count, 6U);
}

TEST_P(Shapes, NoBlockCrossesABoundary) {
  constexpr size_t kBoundary = 4 * MiB;
  Rig& rig = build({.nodes = {32 * MiB}, .cpus = {{0}}, .boundary_bytes = kBoundary});
  const auto crosses = [&](void* block) {
    const size_t offset = static_cast<char*>(block) - rig.arena().data();
    return offset % kBoundary + rig->usable_size(block) > kBoundary;
  };
  EXPECT_EQ(rig.allocate(kBoundary + 1), nullptr);
  for (const size_t size : {kBoundary - 2 * kTileSize, 3 * MiB, 700 * KiB, 224 * KiB}) {
    const auto blocks = rig.allocate_many(size);
    EXPECT_GE(blocks.size(), 7 * (kBoundary / rounded_size(size) * 15 / 16)) << size;
    EXPECT_GE(blocks.size(), 7U) << size;
    EXPECT_EQ(std::ranges::count_if(blocks, crosses), 0) << size;
    rig.release_all(blocks);
  }
  void* const block = rig.allocate(MiB);
  for (size_t size = MiB; rig->resize(block, size);) size += kSlabSize;
  EXPECT_FALSE(crosses(block));
}

TEST_P(Shapes, ExtremeSizesAndAlignmentsFailCleanly) {
  Rig& rig = build({.nodes = {8 * MiB}, .cpus = {{0}}, .reserve_bytes = 256 * MiB});
  void* const block = rig.allocate(MiB);
  errno = 0;
  for (const size_t size : {SIZE_MAX, SIZE_MAX - kSlabSize, SIZE_MAX / 2, SIZE_MAX / 2 + 1,
                            (size_t{1} << 48) + MiB, size_t{1} << 32}) {
    EXPECT_EQ(rig.allocate(size), nullptr) << size;
    EXPECT_EQ(rig.allocate({.size = size, .alignment = size_t{1} << 63}), nullptr) << size;
    EXPECT_FALSE(rig->resize(block, size)) << size;
  }
  for (size_t alignment = 1; alignment != 0; alignment *= 2) {
    void* const aligned = rig.allocate({.size = 0, .alignment = alignment});
    EXPECT_EQ(reinterpret_cast<uintptr_t>(aligned) % alignment, 0U);
    EXPECT_TRUE(aligned != nullptr || alignment > 64 * MiB) << alignment;
    if (aligned != nullptr) rig.release(aligned);
  }
  EXPECT_EQ(errno, 0);
  EXPECT_EQ(rig.totals().live_bytes, rounded_size(MiB));
}

TEST_P(Shapes, OnlySmallBlocksOfTheOwnNodeHaveAQuickSize) {
  Rig& rig = build(kTwoNodes);
  void* const block = rig.allocate(100);
  EXPECT_EQ(rig->try_usable_size(block), GetParam() == FrontKind::kRseq ? 112U : 0U);
  EXPECT_EQ(rig->try_usable_size(rig.allocate(MiB)), 0U);
  EXPECT_EQ(rig->try_usable_size(&block), 0U);
  for (const int cpu : {1, PretendCpu::kUnregistered}) {
    cpu_.move_to(cpu);
    EXPECT_EQ(rig->try_usable_size(block), 0U);
  }
}

TEST_P(Shapes, ZeroedBlocksAreZeroAfterAnyReuse) {
  Rig& rig = build({.nodes = {4 * MiB}, .cpus = {{0}}, .reserve_bytes = 64 * MiB});
  for (const size_t size : {size_t{480}, 700 * KiB, 20 * KiB, 3 * MiB, size_t{480}, size_t{480}}) {
    std::vector<void*> blocks(7 * MiB / size);
    for (void*& block : blocks) {
      block = rig.allocate({.size = size, .zeroed = true});
      ASSERT_TRUE(is_zero(block, size)) << size;
      std::memset(block, 0xa5, rig->usable_size(block));
    }
    rig.release_all(blocks);
    if (size == 3 * MiB) rig->trim();
  }
}

TEST_P(Shapes, ZeroingSkipsMemoryThatWasNeverUsed) {
  Rig& rig = build(with_cpus(1, 32 * MiB));
  void* const block = rig.allocate({.size = 16 * MiB, .zeroed = true});
  unsigned char resident = 1;
  ASSERT_EQ(mincore(rig.arena().data() +
                        (static_cast<char*>(block) - rig.arena().data()) / MiB * MiB + 8 * MiB,
                    1, &resident),
            0);
  EXPECT_EQ(resident, 0);
}

TEST_P(Shapes, MisuseThatReachesTheRunsAborts) {
  Rig& rig = build(kTwoNodes);
  auto* const large = static_cast<char*>(rig.allocate(MiB));
  auto* const mid = static_cast<char*>(rig.allocate(2 * KiB));
  rig.allocate(2 * KiB);
  cpu_.move_to(1);  // so that no front takes them
  EXPECT_DEATH(rig.release(large + 16), "not the start of a block");
  EXPECT_DEATH(rig.release(mid + 16), "not the start of a block");
  EXPECT_DEATH(rig.release_all({large, large}), "double free");
  EXPECT_DEATH(rig.release_all({mid, mid}), "double free");

  cpu_.move_to(0);
  auto blocks = rig.allocate_many(48, 5000);
  auto* const tiny = static_cast<char*>(std::exchange(blocks[4001], nullptr));
  for (size_t at = 0; at < blocks.size(); at += 2)
    rig.release(blocks[at]);  // now their runs collect
  EXPECT_DEATH(rig.release(tiny + 16), "not the start of a block");
}

TEST_P(Shapes, APowerOfTwoIsAlignedToItselfAlsoWhenOnlyLargerBlocksAreLeft) {
  for (size_t size = 64; size <= kSlabSize; size *= 4) {
    Rig& rig = build(with_cpus(1, 8 * MiB));
    const auto larger = rig.allocate_many(size + size / 16);
    for (size_t at = 0; at < larger.size(); at += 2) rig.release(larger[at]);
    for (void* block : rig.allocate_many(size))
      ASSERT_EQ(reinterpret_cast<uintptr_t>(block) % size, 0U) << size;
  }
}

}  // namespace
}  // namespace hugeslab::heap
