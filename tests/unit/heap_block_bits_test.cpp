// From bits to addresses and back, for every class.
#include <gtest/gtest.h>

#include <random>

#include "heap/block_bits.hpp"

namespace hugeslab::heap {
namespace {

class BlockBits : public testing::Test {
 protected:
  // Calls `check` for one word of each class, in a run of the greatest length.
  void for_each_class(auto check) {
    for (unsigned tag = 1; tag <= kLastClass; ++tag) {
      SCOPED_TRACE(kClasses[tag].size);
      shape_ = kClasses[tag];
      count_ = std::min<size_t>(64, MiB / shape_.size);
      check();
    }
  }
  uint64_t all() const { return ~uint64_t{0} >> (64 - count_); }

  // In descending order.
  std::vector<void*> blocks_of(uint64_t bits) {
    std::vector<void*> blocks(std::popcount(bits));
    EXPECT_EQ(list_blocks(first_, shape_.size, bits, blocks.data() + blocks.size()), blocks.size());
    return blocks;
  }
  Gathered gathered(const std::vector<void*>& blocks) const {
    return gather(blocks, first_, shape_, count_);
  }

  std::vector<char> memory_ = std::vector<char>(3 * MiB);
  char* first_ = memory_.data() + MiB;
  SizeClass shape_ = {};
  size_t count_ = 0;
  std::mt19937_64 random_;
};

TEST_F(BlockBits, ComeBackAsTheyWentInAnyOrder) {
  for_each_class([&] {
    for (unsigned round = 0; round < 60; ++round) {
      const size_t length = 2 + random_() % (count_ - 1);
      const uint64_t row = all() >> (count_ - length) << random_() % (count_ - length + 1);
      const uint64_t bits = round % 2 == 0 ? row : (random_() & all()) | (row & ~(row << 2));
      auto blocks = blocks_of(bits);
      if (round % 3 == 1) std::ranges::reverse(blocks);
      if (round % 3 == 2) std::ranges::shuffle(blocks, random_);
      ASSERT_EQ(gathered(blocks).bits, bits);
      ASSERT_EQ(gathered(blocks).count, blocks.size());
    }
  });
}

TEST_F(BlockBits, ARowEndsWithItsWord) {
  for_each_class([&] {
    std::vector<void*> down = blocks_of(all());
    std::vector<void*> up(down.rbegin(), down.rend());
    down.push_back(first_ - shape_.size);
    up.push_back(first_ + count_ * shape_.size);
    for (const auto& blocks : {down, up}) {
      EXPECT_EQ(gathered(blocks).bits, all());
      EXPECT_EQ(gathered(blocks).count, count_);
    }
  });
}

TEST_F(BlockBits, ARowWithAStrangerInItIsNoRow) {
  for_each_class([&] {
    auto blocks = blocks_of(all());
    blocks[2] = memory_.data();
    EXPECT_EQ(gathered(blocks).bits, uint64_t{3} << (count_ - 2));
    EXPECT_EQ(gathered(blocks).count, 2U);
  });
}

TEST_F(BlockBits, ARepeatedOrInteriorPointerGivesNone) {
  for_each_class([&] {
    for (size_t at = 1; at < count_; ++at) {
      auto twice = blocks_of(all());
      twice[at] = twice[random_() % at];
      ASSERT_EQ(gathered(twice).bits, 0U) << at;
      auto interior = blocks_of(all());
      interior[at] = static_cast<char*>(interior[at]) + 8;
      ASSERT_EQ(gathered(interior).bits, 0U) << at;
    }
  });
}

}  // namespace
}  // namespace hugeslab::heap
