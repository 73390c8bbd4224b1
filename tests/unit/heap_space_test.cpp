// Where a zone puts runs and large blocks.
#include <gtest/gtest.h>

#include <random>

#include "heap/space.hpp"

namespace hugeslab::heap {
namespace {

class Room : public testing::Test {
 protected:
  static constexpr size_t kSlabs = 4 * kSlabsPerSuperSlab;
  static constexpr size_t kTiles = kSlabs * kTilesPerSlab;
  static constexpr RunLengths kOneTile = {1, 1};
  static constexpr RunLengths kOneSlab = {0, kTilesPerSlab};

  Room() {
    Layout layout(zeros_.data());
    space_.lay_out(layout, kSlabs, kNoBoundary, usage_, Usage::kArena);
    space_.add(0, kSlabs);
    for (uint16_t cpu = 0; cpu < 2; ++cpu) {
      cores_[cpu].cpu = cpu;
      cores_[cpu].has_own = true;
    }
  }

  size_t claim(RunLengths lengths, Cursors* cursors = nullptr, size_t alignment = 1) {
    return space_.claim_runs(lengths, 0, alignment, cursors).first;
  }
  static size_t super_slab_of(size_t tile) { return tile * kTileSize / kHugePage; }

  std::vector<char> zeros_ = std::vector<char>(16 * KiB);
  Usage usage_;
  Space space_;
  Cursors cores_[2] = {};
};

TEST_F(Room, RunsComeFromTheTopAndLargeBlocksFromTheBottom) {
  EXPECT_EQ(claim(kOneSlab), kTiles - kTilesPerSlab);
  EXPECT_EQ(space_.claim_lowest_slabs(5, {}), 0U);
  EXPECT_EQ(space_.used_slabs(), 6U);
}

TEST_F(Room, ShortRunsShareASlabWhichIsFreeAgainAfterTheLast) {
  const size_t first = claim(kOneTile);
  for (size_t tile = 1; tile < kTilesPerSlab; ++tile) EXPECT_EQ(claim(kOneTile), first + tile);
  for (const size_t tile : {3, 0, 7, 1, 2, 6, 4, 5}) {
    EXPECT_EQ(space_.used_slabs(), 1U);
    space_.release_tiles({first + tile, 1});
  }
  EXPECT_EQ(usage_.tiles(), 0U);
  EXPECT_EQ(space_.claim_lowest_slabs(kSlabs, {}), 0U);
}

TEST_F(Room, AHoleServesOnlyWhatFitsAndIsAligned) {
  const size_t first = claim(kOneTile);
  EXPECT_EQ(claim({2, 2}, nullptr, 2), first + 2);
  EXPECT_LT(claim({5, kTilesPerSlab}), first);
  EXPECT_EQ(claim({3, kTilesPerSlab}), first + 4);
  EXPECT_EQ(claim(kOneTile), first + 1);
}

TEST_F(Room, SeveralRunsComeAtOnceAsFarAsWantedAndFree) {
  const Space::Claim five = space_.claim_runs(kOneSlab, 5 * kTilesPerSlab + 3, 1, nullptr);
  EXPECT_EQ(five.runs, 5U);
  EXPECT_EQ(five.first, kTiles - 5 * kTilesPerSlab);
  ASSERT_TRUE(space_.claim_slabs(kSlabs - 8, 1));
  EXPECT_EQ(space_.claim_runs(kOneSlab, kTiles, 1, nullptr).runs, 2U);
}

TEST_F(Room, ShortRunsComeFromSeveralSlabsAtOnceAndLeaveTheRestAsAHole) {
  const Space::Claim eleven = space_.claim_runs(kOneTile, 11, 1, &cores_[0]);
  EXPECT_EQ(eleven.runs, 11U);
  EXPECT_EQ(usage_.tiles(), 11U);
  EXPECT_EQ(claim({5, kTilesPerSlab}, &cores_[0]), eleven.first + 11);
}

TEST_F(Room, AHomeFillsUpwards) {
  const size_t first = claim(kOneTile, &cores_[0]);
  for (size_t tile = 1; tile < kHugePage / kTileSize; ++tile)
    ASSERT_EQ(claim(kOneTile, &cores_[0]), first + tile);
  EXPECT_EQ(claim(kOneTile, &cores_[0]), first - kHugePage / kTileSize);
}

TEST_F(Room, CoresKeepToTheirOwnHomesUntilTheZoneIsTwoThirdsFull) {
  const size_t home = super_slab_of(claim(kOneTile, &cores_[0]));
  size_t elsewhere = 0;
  while (super_slab_of(claim(kOneTile, &cores_[1])) != home) ASSERT_LT(++elsewhere, kTiles);
  EXPECT_NEAR(elsewhere, kTiles * 2.0 / 3, kTiles / 32.0);
  while (claim(kOneTile, &cores_[1]) != kNone) continue;
  EXPECT_EQ(usage_.tiles(), kTiles);
}

TEST_F(Room, AHomeThatItsCoreHasLeftIsAnybodys) {
  const size_t first = claim(kOneSlab, &cores_[0]);
  while (super_slab_of(claim(kOneSlab, &cores_[0])) == super_slab_of(first)) continue;
  space_.release_tiles({first, kTilesPerSlab});
  EXPECT_EQ(claim(kOneSlab, &cores_[1]), first);
}

TEST_F(Room, ASlabIsDirtyOnceItHasBeenUsed) {
  const size_t tile = claim(kOneTile);
  EXPECT_FALSE(space_.is_dirty(tile / kTilesPerSlab));
  space_.release_tiles({tile, 1});
  EXPECT_TRUE(space_.is_dirty(tile / kTilesPerSlab));
}

TEST_F(Room, RandomClaimsNeverOverlapAndFailOnlyWithoutAFreeSlab) {
  constexpr RunLengths kLengths[] = {kOneTile, {2, 2}, {4, 4}, {3, 8}, {7, 8}, kOneSlab};
  std::minstd_rand random;
  std::string tiles(kTiles, '.');
  std::vector<Space::Tiles> runs;
  const auto release_one = [&] {
    std::swap(runs[random() % runs.size()], runs.back());
    space_.release_tiles(runs.back());
    tiles.replace(runs.back().first, runs.back().count, runs.back().count, '.');
    runs.pop_back();
  };
  for (unsigned step = 0; step < 10'000; ++step) {
    const RunLengths lengths = kLengths[random() % std::size(kLengths)];
    const auto got = space_.claim_runs(lengths, random() % 20, 1, &cores_[random() % 2]);
    ASSERT_TRUE(got.runs != 0 || space_.used_slabs() == kSlabs);
    for (size_t index = 0; index < got.runs; ++index) {
      const auto run =
          runs.emplace_back(Space::Tiles{got.first + index * got.run_tiles, got.run_tiles});
      ASSERT_GE(tiles.find('x', run.first), run.first + run.count);
      tiles.replace(run.first, run.count, run.count, 'x');
    }
    for (size_t count = got.runs == 0 ? random() % runs.size() : 1; count != 0; --count)
      release_one();
    ASSERT_EQ(usage_.tiles(), static_cast<size_t>(std::ranges::count(tiles, 'x')));
  }
  while (!runs.empty()) release_one();
  EXPECT_EQ(space_.claim_lowest_slabs(kSlabs, {}), 0U);
}

}  // namespace
}  // namespace hugeslab::heap
