// Every other test relies on the validator, so it has to be seen to object.

#include "heap_fixture.hpp"

namespace hugeslab::heap {
namespace {

class Damage : public testing::Test {
 protected:
  Damage() {
    rig_.release_all(rig_.allocate_many(64, 5));
    EXPECT_EQ(rig_->validate(), "");
  }

  void expect_fault(const char* words) {
    const std::string fault = rig_->validate();
    EXPECT_NE(fault.find(words), std::string::npos) << '"' << fault << '"';
  }

  void*& top_block() { return *front_.slot(front_.stacks[class_of(64)].top); }
  Tag& tag_of(void* block) { return node_.arena.tags()[node_.arena.tile_of(block)]; }

  size_t small_run() const { return node_.arena.run_of(small_); }

  PretendCpu cpu_;
  Rig rig_{FrontKind::kPortable, kTwoNodes};
  Node& node_ = *rig_->nodes()[0];
  Front& front_ = rig_.front();
  void* small_ = rig_.allocate(64);
  void* large_ = rig_.allocate(MiB);
};

TEST_F(Damage, ABlockCachedTwice) {
  top_block() = *(&top_block() - 1);
  expect_fault("cached once");
}

TEST_F(Damage, ABlockBothCachedAndInItsRun) {
  node_.arena.give(top_block(), class_of(64), 0);
  expect_fault("not also in its run");
}

TEST_F(Damage, AnInteriorPointerInAFront) {
  top_block() = static_cast<char*>(small_) + 16;
  expect_fault("starts a block");
}

TEST_F(Damage, ABlockInTheStackOfAnotherClass) {
  top_block() = rig_.allocate(128);
  expect_fault("of its class");
}

TEST_F(Damage, ARemoteBlockInAFront) {
  top_block() = rig_.allocate({.size = 64, .node = rig_->nodes()[1]});
  expect_fault("of its class and node");
}

TEST_F(Damage, AWrongTag) {
  tag_of(rig_.allocate(96)).kind.subtract(1);
  expect_fault("tag is class");
}

TEST_F(Damage, ALostTag) {
  tag_of(large_).kind = kNoTag;
  expect_fault("free or in use");
}

TEST_F(Damage, ALeakedTile) {
  ASSERT_TRUE(node_.arena.space.withdraw(node_.arena.tile_count() / 2, 1));
  expect_fault("free or in use");
}

TEST_F(Damage, AFreeSlabInsideALargeBlock) {
  node_.arena.space.add(node_.arena.tile_of(large_) + 3 * kTilesPerSlab, kTilesPerSlab);
  expect_fault("a run is whole");
}

TEST_F(Damage, ARunThatNobodyCanFind) {
  ASSERT_TRUE(const_cast<BitSets&>(node_.arena.listed()).erase(class_of(64), small_run()));
  expect_fault("can be found");
}

TEST_F(Damage, AFrontLeftClaimed) {
  front_.claimant = this;
  expect_fault("no front is claimed");
}

TEST_F(Damage, AWrongCount) {
  node_.usage.used[Usage::kArena].word.add(1);
  expect_fault("the count of tiles");
}

TEST_F(Damage, AWrongCountOfBlocks) {
  front_.marked[class_of(64)].add(1);
  expect_fault("count of blocks");
}

TEST_F(Damage, AWrongCountOfTiles) {
  node_.usage.classes[class_of(64)].tiles.add(1);
  expect_fault("class's count of tiles");
}

TEST_F(Damage, AWrongCountOfLargeBlocks) {
  node_.usage.classes[kLargeTag].blocks.add(1);
  expect_fault("count of blocks");
}

TEST_F(Damage, ALimitThatWasNotGranted) {
  front_.stacks[class_of(96)].limit.add(1);
  expect_fault("limits add up");
}

TEST_F(Damage, AStackThatHasLostItsFloor) {
  *front_.slot(front_.bounds[class_of(96)].floor) = small_;
  expect_fault("stands on null");
}

TEST_F(Damage, AListedRunWithNoFreeBlock) {
  node_.arena.marks_of(small_run()).clear_all();
  expect_fault("a listed run has a free block");
}

TEST_F(Damage, TwoRunsWithTheSameMarks) {
  Record& other = node_.arena.records()[node_.arena.run_of(rig_.allocate(80))];
  other.lines = node_.arena.records()[small_run()].lines;
  expect_fault("a line has one run");
}

TEST_F(Damage, AColourThatDoesNotFit) {
  node_.arena.records()[node_.arena.run_of(rig_.allocate(128))].origin += kCacheLine;
  expect_fault("a colour fits");
}

TEST_F(Damage, ATileThatHasLostItsRun) {
  const size_t run = node_.arena.run_of(rig_.allocate(1000));
  node_.arena.tags()[run + 1].kind = kNoTag;
  expect_fault("later tiles are tagged");
}

TEST_F(Damage, ALiveBlockInAPoolTwice) {
  Pool& pool = node_.pools[class_of(64)];
  ASSERT_TRUE(
      pool.put([&](void** batch) { return std::fill_n(batch, pool.batch(), small_) != batch; }));
  expect_fault("cached once");
}

}  // namespace
}  // namespace hugeslab::heap
