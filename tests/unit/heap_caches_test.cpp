// What fronts and pools hold, and what they let go.
#include <random>

#include "heap/front_policy.hpp"
#include "heap_fixture.hpp"

namespace hugeslab::heap {
namespace {

using Caches = HeapFixture;
INSTANTIATE_TEST_SUITE_P(Heap, Caches, testing::ValuesIn(kFrontKinds),
                         testing::PrintToStringParamName());

std::vector<void*> shuffled(std::vector<void*> blocks) {
  std::ranges::shuffle(blocks, std::minstd_rand(blocks.size()));
  return blocks;
}

TEST_P(Caches, OneCpuOf192CanHaveAllThatTheOthersCached) {
  Rig& rig = build(with_cpus(192, 16 * MiB));
  EXPECT_GT(rig.capacity(), 14 * MiB);
  for (int cpu = 0; cpu < 192; ++cpu) {
    cpu_.move_to(cpu);
    for (const size_t size : kTinyMidAndLarge) rig.release_all(rig.allocate_many(size, 10));
  }
  EXPECT_GT(rig.totals().cached_bytes, 0U);
  EXPECT_NE(rig.allocate(rig.capacity()), nullptr);
}

TEST_P(Caches, CachesKeepToTheirShare) {
  constexpr size_t kBytes = 64 * MiB;
  for (const int cpus : {1, 4, 16}) {
    Rig& rig = build(with_cpus(cpus, kBytes));
    size_t most = 0;
    for (int cpu = 0; cpu < cpus; ++cpu) {
      cpu_.move_to(cpu);
      for (unsigned tag = 1; tag <= kLastClass; ++tag) {
        const size_t size = kClasses[tag].size;
        for (unsigned round = 0; round < 3; ++round) {
          rig.release_all(rig.allocate_many(size, std::min<size_t>(400, 2 * MiB / size)));
        }
        if (tag % 8 == 0) most = std::max(most, rig.totals().cached_bytes);
      }
    }
    // An eighth in the fronts and a sixth in the pools.
    EXPECT_LE(most, kBytes / 8 + kBytes / 6) << cpus;
    EXPECT_GT(most, kBytes / 8 / cpus / 8) << cpus;
    EXPECT_EQ(rig->events.drains, 0U) << cpus;
  }
}

TEST_P(Caches, AConsumersBlocksFindTheirWayBackToTheProducers) {
  Rig& rig = build(with_cpus(17, 256 * MiB));
  for (int round = 0; round < 800; ++round) {
    cpu_.move_to(1 + round % 16);
    const auto queue = rig.allocate_many(1000, 500);
    cpu_.move_to(0);
    rig.release_all(queue);
  }
  EXPECT_LT(rig.totals().peak_bytes - rig.totals().metadata_bytes, 8 * MiB);
}

TEST_P(Caches, ASmallRepeatedBurstComesToStayInTheFront) {
  for (const bool scattered : {false, true}) {
    Rig& rig = build(with_cpus(1, 512 * MiB));
    const Front& front = *rig->fronts().all()[0];
    uint64_t misses = 0;
    for (unsigned round = 1; round <= 12; ++round) {
      misses = front.refills + front.flushes;
      auto blocks = rig.allocate_many(64, 200);
      if (scattered) std::shuffle(blocks.begin(), blocks.end(), std::minstd_rand(round));
      rig.release_all(blocks);
    }
    EXPECT_EQ(front.refills + front.flushes, misses) << scattered;
    EXPECT_EQ(rig->validate(), "");
  }
}

TEST_P(Caches, APoolCarriesAConsumersBlocksButNotACoresOwn) {
  for (const size_t size : {size_t{48}, size_t{512}, 4 * KiB}) {
    for (const int consumer : {0, 1}) {
      Rig& rig = build(with_cpus(2, 256 * MiB));
      const Pool& pool = rig->nodes()[0]->pools[class_of(size)];
      for (int round = 0; round < 3; ++round) {
        cpu_.move_to(0);
        const auto blocks = rig.allocate_many(size, 1000);
        // The producer's own stack may have stood in for a batch.
        EXPECT_LE(pool.cached_blocks(), pool.batch()) << size;
        cpu_.move_to(consumer);
        rig.release_all(blocks);
        EXPECT_EQ(pool.cached_blocks() != 0, consumer != 0) << size;
      }
    }
  }
}

TEST_P(Caches, BlocksComeOutInAddressOrderAfterAShuffledTeardown) {
  for (const size_t size : {size_t{16}, size_t{80}, size_t{256}}) {
    for (const size_t survivors : {0, 1000}) {
      Rig& rig = build(with_cpus(1, 64 * MiB));
      auto blocks = shuffled(rig.allocate_many(size, 40'000));
      blocks.resize(blocks.size() - survivors);
      rig.release_all(blocks);
      blocks = rig.allocate_many(size, blocks.size());
      size_t in_order = 0;
      for (size_t at = 1; at < blocks.size(); ++at) {
        in_order +=
            size_t(static_cast<char*>(blocks[at]) - static_cast<char*>(blocks[at - 1])) <= 4 * size;
      }
      EXPECT_GT(in_order, blocks.size() / 10 * 9) << size << ", " << survivors;
    }
  }
}

TEST_P(Caches, OneFreeOfAShuffledTeardownDoesLittleWork) {
  for (const size_t size : {size_t{48}, size_t{512}, 4 * KiB}) {
    Rig& rig = build(with_cpus(1, 256 * MiB));
    const Usage::Class& usage = rig->nodes()[0]->usage.classes[class_of(size)];
    size_t most = 0;
    size_t calls_that_gave = 0;
    auto blocks = shuffled(rig.allocate_many(size, 20'000));
    // The first flushes also return the rest of the last refill, which is in order.
    rig.release_all({blocks.end() - 1000, blocks.end()});
    blocks.resize(blocks.size() - 1000);
    for (void* block : blocks) {
      const size_t before = usage.blocks;
      rig.release(block);
      most = std::max(most, before - usage.blocks);
      calls_that_gave += before != usage.blocks;
    }
    EXPECT_LE(most, 2 * FrontPolicy::kScatteredWindow) << size;
    EXPECT_LT(calls_that_gave, blocks.size() / Zone::kEffort * 2) << size;
  }
}

TEST_P(Caches, NeighbouringRunsRetireInOneCall) {
  Rig& rig = build(with_cpus(1, 64 * MiB));
  Zone& zone = rig->nodes()[0]->arena;
  const unsigned tag = class_of(128 * KiB);
  void* blocks[3];
  ASSERT_EQ(zone.take_blocks(tag, std::end(blocks), 3, nullptr), 3U);
  ASSERT_NE(zone.run_of(blocks[0]), zone.run_of(blocks[1]));
  EXPECT_EQ(zone.give_blocks(tag, blocks).blocks, 3U);
  EXPECT_EQ(zone.space.used_slabs(), 0U);
}

TEST_P(Caches, ATornDownHeapIsNotHeldByItsFront) {
  for (const size_t size : {size_t{512}, 4 * KiB}) {
    Rig& rig = build(with_cpus(2, 256 * MiB));
    rig.release_all(shuffled(rig.allocate_many(size, 100 * MiB / size)));
    EXPECT_LE(rig.totals().active_bytes, 10 * MiB) << size;
  }
}

TEST_P(Caches, ClassesThatFallIdleAreSweptOutOfFrontAndPool) {
  Rig& rig = build(with_cpus(2, 256 * MiB));
  constexpr size_t kIdle[] = {64, KiB, 20 * KiB};
  for (const size_t size : kIdle) {
    const auto blocks = shuffled(rig.allocate_many(size, 3000));
    cpu_.move_to(1);
    rig.release_all(blocks);
    cpu_.move_to(0);
  }
  ASSERT_GT(rig.totals().cached_bytes, 0U);
  for (int round = 0; round < 400; ++round) {
    cpu_.move_to(round % 2);
    rig.release_all(rig.allocate_many(2 * KiB, 2000));
  }
  for (const size_t size : kIdle) {
    EXPECT_EQ(rig->nodes()[0]->usage.classes[class_of(size)].tiles, 0U) << size;
  }
}

TEST_P(Caches, AHeapFreedInRandomOrderIsNotHeldByItsCaches) {
  Rig& rig = build(with_cpus(2, 256 * MiB));
  const Pool& pool = rig->nodes()[0]->pools[class_of(512)];
  auto blocks = rig.allocate_many(512, 200'000);
  blocks = shuffled(blocks);
  cpu_.move_to(1);
  rig.release_all(blocks);
  EXPECT_LE(rig.totals().active_bytes, MiB);

  // The first refill brings the pool back into use, even for a core that only ever frees.
  cpu_.move_to(0);
  blocks = rig.allocate_many(512, 1000);
  blocks = shuffled(blocks);
  cpu_.move_to(1);
  rig.release_all(blocks);
  EXPECT_GT(pool.cached_blocks(), 500U);
}

}  // namespace
}  // namespace hugeslab::heap
