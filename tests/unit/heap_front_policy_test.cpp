// The limits of a front that holds no blocks and belongs to no heap.
#include <gtest/gtest.h>

#include <random>
#include <set>

#include "heap/front_policy.hpp"

namespace hugeslab::heap {
namespace {

class Limits : public testing::Test {
 protected:
  static constexpr uint32_t kDepth = 256;
  static constexpr size_t kBatch = 64;
  static constexpr unsigned kTag = class_of(KiB);
  static constexpr Zone::Given kDense = {.blocks = kBatch};
  static constexpr Zone::Given kScattered = {.blocks = Zone::kEffort, .scattered = true};

  Limits() {
    for (unsigned tag = 1; tag <= kLastClass; ++tag) {
      const uint32_t floor = front_.classes[tag].floor = tag * (kDepth + 1);
      front_.classes[tag].ceiling = floor + kDepth;
      front_.stacks[tag].top = floor;
      front_.stacks[tag].limit = floor;
    }
  }

  FrontPolicy policy(unsigned tag = kTag) { return {front_, tag, kBatch, budget_}; }
  void keep_running_dry(unsigned tag = kTag) {
    for (unsigned time = 0; time < kDepth; ++time) policy(tag).before_refill();
  }
  void sweep_once_around() {
    for (unsigned tag = 1; tag <= kLastClass; ++tag) {
      if (policy(tag).is_idle()) policy(tag).after_sweep();
    }
  }

  Front front_;
  size_t budget_ = 4 * MiB;
};

TEST_F(Limits, RiseFromABatchToTheCeilingWhileAStackRunsDry) {
  policy().before_refill();
  EXPECT_GE(front_.room(kTag), kBatch);
  EXPECT_LT(front_.room(kTag), kDepth);
  keep_running_dry();
  EXPECT_EQ(front_.room(kTag), kDepth);
}

TEST_F(Limits, LetALongSeriesMoveTwoBatchesAtATime) {
  EXPECT_EQ(policy().before_refill(), kBatch);
  keep_running_dry();
  EXPECT_EQ(policy().before_refill(), 2 * kBatch);
  EXPECT_EQ(policy().flush_window(), kBatch);
  for (unsigned time = 0; time < 10; ++time) policy().after_flush(kDense, false);
  EXPECT_EQ(policy().flush_window(), 2 * kBatch);
  policy().after_flush(kScattered, false);
  EXPECT_EQ(policy().flush_window(), FrontPolicy::kScatteredWindow);
  EXPECT_EQ(policy().before_refill(), kBatch);
}

TEST_F(Limits, LeaveACoreThatOnlyFreesRoomForOneStep) {
  for (unsigned time = 0; time < 100; ++time) policy().after_flush(kDense, false);
  EXPECT_EQ(front_.room(kTag), 2 * kBatch);
}

TEST_F(Limits, FallWhileScatteredBlocksOnlyComeBack) {
  keep_running_dry();
  for (unsigned time = 0; time < 1000; ++time) policy().after_flush(kScattered, false);
  EXPECT_EQ(front_.room(kTag), FrontPolicy::kScatteredWindow);
  for (unsigned time = 0; time < 1000; ++time) policy().after_flush(kScattered, true);
  EXPECT_EQ(front_.room(kTag), 0U);
}

TEST_F(Limits, StayHighForAStackThatMissesAtBothEnds) {
  keep_running_dry();
  for (unsigned time = 1; time < 1000; ++time) {
    if (time % 4 == 0) {
      policy().before_refill();
    } else {
      policy().after_flush(kScattered, false);
    }
    ASSERT_GT(front_.room(kTag), kDepth / 2);
  }
}

TEST_F(Limits, FallToNothingOnlyWhereAStackStandsStill) {
  constexpr unsigned kIdle = class_of(64);
  keep_running_dry();
  keep_running_dry(kIdle);
  for (unsigned round = 1; round < 50; ++round) {
    front_.stacks[kTag].top = front_.classes[kTag].floor + round;
    sweep_once_around();
  }
  EXPECT_EQ(front_.room(kTag), kDepth);
  EXPECT_EQ(front_.room(kIdle), 0U);
}

TEST_F(Limits, OfABusyClassGiveWayToOneThatHasNone) {
  constexpr unsigned kLate = class_of(4 * KiB);
  budget_ = kDepth * KiB;
  keep_running_dry();
  keep_running_dry(kLate);
  ASSERT_EQ(front_.room(kLate), 0U);
  for (unsigned round = 1; round < 10; ++round) {
    front_.stacks[kTag].top = front_.classes[kTag].floor + round;
    sweep_once_around();
    policy(kLate).before_refill();
  }
  EXPECT_GT(front_.room(kLate), 0U);
}

TEST_F(Limits, AlwaysAddUpToWhatIsGrantedAndKeepToTheBudget) {
  std::minstd_rand random;
  for (unsigned step = 0; step < 20'000; ++step) {
    FrontPolicy any = policy(1 + random() % kLastClass);
    const unsigned choice = random() % 8;
    if (choice < 3) any.before_refill();
    if (choice == 3) any.before_feeding_pool();
    if (choice == 4 || choice == 5)
      any.after_flush(choice == 4 ? kDense : kScattered, step % 3 == 0);
    if (choice > 5 && any.is_idle()) any.after_sweep();
    size_t bytes = 0;
    for (unsigned tag = 1; tag <= kLastClass; ++tag) {
      ASSERT_LE(front_.room(tag), kDepth);
      bytes += front_.room(tag) * kClasses[tag].size;
    }
    ASSERT_EQ(bytes, front_.granted_bytes);
    ASSERT_LE(bytes, budget_);
  }
}

TEST_F(Limits, AreAllVisitedByTheSweep) {
  std::set<unsigned> tags;
  for (unsigned step = 0; step < kLastClass; ++step)
    tags.insert(FrontPolicy::next_to_sweep(front_));
  EXPECT_EQ(tags.size(), kLastClass);
  EXPECT_TRUE(std::ranges::all_of(tags, is_small));
}

using Feeding = Limits;

TEST_F(Feeding, StartsWithAnotherCoresBlocksAndEndsWithARefill) {
  policy().after_flush(kDense, false);
  EXPECT_FALSE(policy().feeds_pool());
  policy().after_flush({.blocks = kBatch, .taker = front_.cpu + 1}, false);
  EXPECT_TRUE(policy().feeds_pool());
  policy().before_refill();
  EXPECT_FALSE(policy().feeds_pool());
}

}  // namespace
}  // namespace hugeslab::heap
