// One thread plays all who take turns. A busy machine only makes a wait longer, so none is timed
// from above: the waiter's looks are counted instead.
#include <gtest/gtest.h>

#include "heap/turn.hpp"

namespace hugeslab::heap {
namespace {

class Turns : public testing::Test {
 protected:
  // Returns how often it looked for room before the turn was its own.
  unsigned take() {
    unsigned looks = 0;
    ticket_ = turn_.take([&] { return ++looks == 0; });
    EXPECT_NE(ticket_, 0U);
    return looks;
  }
  int64_t await_reclaimers_ns() {
    const int64_t start = os::now_ns();
    turn_.await_reclaimers();
    return os::now_ns() - start;
  }

  Turn turn_;
  uint64_t ticket_ = 0;
};

TEST_F(Turns, AFreeOneIsHadAtOnce) {
  EXPECT_EQ(take(), 0U);
  turn_.end(ticket_, true);
  EXPECT_EQ(take(), 0U);
}

TEST_F(Turns, AWaiterLeavesOnceItIsServed) {
  take();
  EXPECT_EQ(turn_.take([] { return true; }), 0U);
}

TEST_F(Turns, AStoppedHolderIsPassedAndCannotEndTheNextOnesTurn) {
  take();
  const uint64_t stopped = ticket_;
  EXPECT_GT(take(), 0U);
  turn_.end(stopped, true);
  EXPECT_GT(take(), 0U);
}

TEST_F(Turns, AHolderThatMakesProgressIsWaitedFor) {
  take();
  unsigned looks = 2 * take();
  EXPECT_EQ(turn_.take([&] { return turn_.note_progress(), --looks == 0; }), 0U);
}

TEST_F(Turns, TheChildOfAForkWaitsForNobody) {
  take();
  turn_.reset();
  EXPECT_EQ(take(), 0U);
}

TEST_F(Turns, AStoppedReclaimerIsAwaitedAndItsLateEndHidesNoOther) {
  for (int time = 0; time < 2; ++time) {
    turn_.reclaiming([&] { EXPECT_GE(await_reclaimers_ns(), Turn::kPatienceNs); });
  }
}

}  // namespace
}  // namespace hugeslab::heap
