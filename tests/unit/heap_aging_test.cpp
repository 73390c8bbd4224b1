// How full an arena can run as its heap ages. No block is touched, and one thread plays every CPU,
// so these repeat exactly and cost little memory.
#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "heap_rig.hpp"

namespace hugeslab::heap {
namespace {

constexpr size_t kArenaBytes = 256 * MiB;

// Blocks that are freed in random order.
class WorkingSet {
 public:
  WorkingSet(Rig& rig, std::mt19937_64& random) : rig_(rig), random_(random) {}

  void add(void* block, size_t size) {
    blocks_.emplace_back(block, size);
    bytes_ += size;
  }

  void shrink_to(size_t bytes) {
    while (bytes_ > bytes) {
      if (bytes != 0) std::swap(blocks_[random_() % blocks_.size()], blocks_.back());
      rig_.release(blocks_.back().first);
      bytes_ -= blocks_.back().second;
      blocks_.pop_back();
    }
  }

 private:
  Rig& rig_;
  std::mt19937_64& random_;
  std::vector<std::pair<void*, size_t>> blocks_;
  size_t bytes_ = 0;
};

// Each doubling is as likely as the next.
size_t size_between(size_t least, size_t most, std::mt19937_64& random) {
  const size_t floor = least << random() % std::countr_zero(most / least);
  return floor + random() % floor;
}

class Aging : public testing::Test {
 protected:
  Rig& build(size_t bytes, size_t reserve_bytes = 0) {
    const Blueprint blueprint = {
        .nodes = {bytes}, .cpus = std::vector<Shape::Cpu>(256), .reserve_bytes = reserve_bytes};
    return *(rig_ = std::make_unique<Rig>(kFrontKinds.back(), blueprint));
  }
  void TearDown() override { EXPECT_EQ((*rig_)->validate(), ""); }

  PretendCpu cpu_;
  std::unique_ptr<Rig> rig_;
  std::mt19937_64 random_;
};

enum class Shift { kRising, kRandom, kDrifting };

struct Survival {
  const char* name;
  Shift shift;
  size_t most_bytes;  // jemalloc's peak RSS
};

void PrintTo(const Survival& load, std::ostream* out) { *out << load.name; }

// A working set of 64 MiB whose sizes shift, and one block in 500 lives on.
class Survivors : public Aging, public testing::WithParamInterface<Survival> {
 protected:
  static constexpr size_t kSetBytes = 64 * MiB;
  static constexpr int kPhases = 24;

  void run(Rig& rig) {
    const bool drifts = GetParam().shift == Shift::kDrifting;
    WorkingSet set(rig, random_);
    for (int phase = 0; phase < kPhases; ++phase) {
      const size_t mean = mean_size(phase);
      for (size_t done = 0, size = 0; done < (drifts ? 3 : 1) * kSetBytes; done += size) {
        size = mean * (1500 + random_() % 1000) / 2000;
        set.shrink_to(kSetBytes - size);
        void* const block = rig.allocate(size);
        if (block == nullptr) FAIL() << "no room for " << size << " bytes in phase " << phase;
        if (random_() % 500 != 0) set.add(block, size);
      }
      if (!drifts) set.shrink_to(0);
    }
  }

 private:
  size_t mean_size(int phase) {
    if (GetParam().shift == Shift::kRandom) return size_between(32, 8 * KiB, random_);
    return std::lround(32 * (GetParam().shift == Shift::kRising
                                 ? std::pow(1.3, phase)
                                 : std::pow(1.5, std::min(phase, kPhases - phase))));
  }
};

INSTANTIATE_TEST_SUITE_P(Heap, Survivors,
                         testing::Values(Survival{"rising", Shift::kRising, 321 * MiB},
                                         Survival{"random", Shift::kRandom, 317 * MiB},
                                         Survival{"drifting", Shift::kDrifting, 393 * MiB}),
                         testing::PrintToStringParamName());

TEST_P(Survivors, NeedNoMoreThanJemallocWhereThereIsRoom) {
  Rig& rig = build(GiB);
  run(rig);
  RecordProperty("peak_mib", static_cast<int>(rig.totals().peak_bytes / MiB));
  EXPECT_LE(rig.totals().peak_bytes, GetParam().most_bytes);
}

TEST_P(Survivors, FitInAnArenaOfThatSize) {
  run(build(round_down(GetParam().most_bytes, kHugePage)));
}

struct Mix {
  const char* name;
  size_t least;
  size_t most;
  size_t percent;  // of the arena, in usable bytes
  size_t arena_bytes = kArenaBytes;
};

void PrintTo(const Mix& mix, std::ostream* out) { *out << mix.name; }

class Replacement : public Aging, public testing::WithParamInterface<Mix> {};

INSTANTIATE_TEST_SUITE_P(Heap, Replacement,
                         testing::Values(Mix{"to_1_KiB", 16, KiB, 85},
                                         Mix{"from_4_to_256_KiB", 4 * KiB, 256 * KiB, 75},
                                         Mix{"to_32_KiB", 16, 32 * KiB, 85},
                                         Mix{"to_256_KiB", 16, 256 * KiB, 80},
                                         Mix{"to_4_MiB", KiB, 4 * MiB, 70},
                                         Mix{"to_32_KiB_in_64_MiB", 16, 32 * KiB, 75, 64 * MiB},
                                         Mix{"to_256_KiB_in_64_MiB", 16, 256 * KiB, 65, 64 * MiB}),
                         testing::PrintToStringParamName());

TEST_P(Replacement, NeverGrowsAndDrainsSeldom) {
  const Mix& mix = GetParam();
  const size_t bytes = mix.arena_bytes;
  Rig& rig = build(bytes, GiB);
  WorkingSet sets[] = {{rig, random_}, {rig, random_}};
  for (unsigned step = 0; step < 2'000'000; ++step) {
    const int cpu = step / 64 % 2;
    cpu_.move_to(cpu);
    const size_t size = size_between(mix.least, mix.most, random_);
    sets[cpu].shrink_to(bytes * mix.percent / 100 / 2 - size);
    sets[cpu].add(rig.allocate(size), rounded_size(size));
  }
  EXPECT_LE(rig->events.drains, mix.percent > 70 ? 20U : 0U);
  EXPECT_EQ(rig->events.growths.count, 0U);
}

TEST_F(Aging, ASmallBlockAfterABurstDoesNotSplitTheArena) {
  for (const size_t burst_size : {size_t{64}, size_t{1000}, 40 * KiB}) {
    for (const size_t size : {size_t{16}, size_t{3000}, 100 * KiB}) {
      Rig& rig = build(kArenaBytes);
      rig.release_all(rig.allocate_many(burst_size, kArenaBytes / 2 / burst_size));
      cpu_.move_to(size % 3 == 0);
      ASSERT_NE(rig.allocate(size), nullptr);
      EXPECT_NE(rig.allocate(240 * MiB), nullptr) << size << " after " << burst_size;
    }
  }
}

TEST_F(Aging, LoneFreeSlabsServeEverySizeThatTheyHold) {
  for (const size_t lone : {1, 2, 3}) {
    Rig& rig = build(kArenaBytes);
    const Gaps gaps(rig, [&](size_t slab) { return slab % (lone + 1) != 0; });
    for (size_t size = lone * kSlabSize; size != 0; size = less(size, 1000)) {
      void* const block = rig.allocate(size);
      ASSERT_NE(block, nullptr) << size << " bytes, with free slabs in rows of " << lone;
      rig.release(block);
    }
  }
}

TEST_F(Aging, AFreeBlockOfALargerSizeServesWhenNothingElseIsLeft) {
  for (const size_t larger : {size_t{256}, size_t{3000}, 20 * KiB}) {
    Rig& rig = build(16 * MiB);
    const auto blocks = rig.allocate_many(larger);
    for (size_t size = larger; size != 0; size /= 2) rig.allocate_many(size);
    rig.allocate_many(1);
    for (size_t size = 1; size <= larger; size *= 3) {
      rig.release(blocks[size % blocks.size()]);
      EXPECT_NE(rig.allocate(size), nullptr) << size << " in " << larger;
    }
  }
}

}  // namespace
}  // namespace hugeslab::heap
