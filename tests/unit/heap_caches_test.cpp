// What fronts and pools hold, and what they let go.
#include <random>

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
  EXPECT_TRUE(rig.is_whole());
}

TEST_P(Caches, CachesKeepToTheirShare) {
  constexpr size_t kBytes = 64 * MiB;
  for (const int cpus : {1, 4, 16, 64}) {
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
    EXPECT_LE(most, kBytes / 4) << cpus;
    EXPECT_GT(most, kBytes / 64) << cpus;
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
    const auto count_misses = [&] { return rig.totals().refills + rig.totals().flushes; };
    uint64_t misses = 0;
    for (unsigned round = 1; round <= 12; ++round) {
      misses = count_misses();
      auto blocks = rig.allocate_many(64, 200);
      if (scattered) std::shuffle(blocks.begin(), blocks.end(), std::minstd_rand(round));
      rig.release_all(blocks);
    }
    EXPECT_EQ(count_misses(), misses) << scattered;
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
    const auto blocks = shuffled(rig.allocate_many(size, 20'000));
    const auto out = [&] {
      return report::totals(*rig.operator->(), class_of(size)).block_bytes() / size;
    };
    const unsigned visits = rig.front().visits;
    const size_t runs = blocks.size() * size / kTileSize;
    size_t most = 0;
    for (void* block : blocks) {
      const size_t before = out();
      rig.release(block);
      most = std::max(most, before - out());
    }
    EXPECT_LE(most, 5U) << size;
    // One to make a run collect, and one to retire it. All other frees only mark.
    EXPECT_LE(rig.front().visits - visits, 2 * runs + 10) << size;
  }
}

// Replaces random blocks of up to `most` bytes, and returns the refills for each thousand calls.
size_t misses_of_replacing(Rig& rig, std::vector<void*>& blocks, size_t most, size_t times) {
  std::minstd_rand random(times);
  const auto misses = [&] { return rig.totals().refills; };
  const size_t before = misses();
  for (size_t step = 0; step < times; ++step) {
    void*& block = blocks[random() % blocks.size()];
    if (block != nullptr) rig.release(block);
    block = rig.allocate(1 + random() % most);
  }
  return (misses() - before) * 500 / times;
}

TEST_P(Caches, ABusyCpuMissesAsSeldomAmongManyIdleOnesAndInAFullArena) {
  for (const auto& [count, most, limit] :
       {std::array<size_t, 3>{8192, KiB, 3}, {2048, 32 * KiB, 50}}) {
    for (const size_t ballast : {size_t{0}, 42 * MiB - count * most / 2}) {
      std::vector<size_t> misses;
      for (const size_t cpus : {2, 256, 4096}) {
        Rig& rig = build(with_cpus(cpus, 64 * MiB));
        cpu_.move_to(0);
        rig.allocate_many(4000, ballast / 4000);
        std::vector<void*> blocks(count);
        misses_of_replacing(rig, blocks, most, 30'000);
        cpu_.move_to(static_cast<int>(cpus) - 1);  // its affinity has changed
        misses_of_replacing(rig, blocks, most, 30'001);
        misses.push_back(misses_of_replacing(rig, blocks, most, 100'002));
        EXPECT_LE(misses.back(), limit) << most << " on " << cpus << ", beside " << ballast;
        EXPECT_LE(misses.back(), misses[0] * 23 / 20 + 1) << most << " on " << cpus;
        EXPECT_EQ(rig->events.drains, 0U);
      }
    }
  }
}

TEST_P(Caches, CpusThatItHasOnlyPassedThroughCostABusyOneLittle) {
  std::vector<size_t> misses;
  for (const int visited : {1, 32}) {
    Rig& rig = build(with_cpus(256, 256 * MiB));
    for (int cpu = 0; cpu < visited; ++cpu) {
      cpu_.move_to(cpu);
      rig.release(rig.allocate(100));
    }
    rig.allocate_many(4000, 150 * MiB / 4000);
    std::vector<void*> blocks(2048);
    misses_of_replacing(rig, blocks, 32 * KiB, 100'000);
    misses.push_back(misses_of_replacing(rig, blocks, 32 * KiB, 100'001));
  }
  EXPECT_LE(misses[1], misses[0] + 5);
}

TEST_P(Caches, AClassThatComesLateWinsAStackFromOthersThatKeepMissing) {
  Rig& rig = build(with_cpus(1, 16 * MiB));
  const auto bursts = [&] {
    for (const size_t size : {10'000, 14'000, 20'000, 29'000})
      rig.release_all(rig.allocate_many(size, 200));
  };
  for (int round = 0; round < 20; ++round) bursts();
  uint64_t late_misses = 0;
  for (int round = 0; round < 100; ++round) {
    bursts();
    const uint64_t before = rig.totals().refills;
    for (int call = 0; call < 100; ++call) rig.release(rig.allocate(100'000));
    late_misses += rig.totals().refills - before;
  }
  EXPECT_LT(late_misses, 100 * 100 / 10);
}

TEST_P(Caches, AThreadThatWandersOverManyCpusLeavesRoomForSeventyPercent) {
  Rig& rig = build(with_cpus(256, 64 * MiB));
  std::vector<void*> blocks(256);
  for (int cpu = 0; cpu < 256; ++cpu) {
    cpu_.move_to(cpu);
    misses_of_replacing(rig, blocks, 32 * KiB, 1000 + cpu);
  }
  while (rig.totals().live_bytes < 64 * MiB / 10 * 7)
    ASSERT_EQ(rig.allocate_many(1000, 100).size(), 100U);
  EXPECT_EQ(rig->events.drains, 0U);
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
