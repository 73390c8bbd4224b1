// A stranger's mapping in a gap is never taken for the gap's own.
#include "os/gap.hpp"

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "os/memory.hpp"

namespace hugeslab::os {
namespace {

class GapTest : public testing::Test {
 protected:
  static constexpr size_t kSharedBytes = 4 * kHugePage;

  GapTest() { gap.open({shared, 2 * kSharedBytes}, kSharedBytes); }

  static bool map_stranger(char* at) {
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE;
    return mmap(at, page_size(), PROT_READ | PROT_WRITE, flags, -1, 0) == at;
  }

  char* const shared = reserve_apart(2 * kSharedBytes);
  char* const rest = shared + kSharedBytes;
  Gap gap;
};

// Java 17 takes all that is free of this for -XX:+UseZGC -Xmx1t.
TEST_F(GapTest, LiesAboveTheLargestJavaHeap) {
  EXPECT_GE(reinterpret_cast<uintptr_t>(shared), 80 * (1024 * GiB));
}

TEST_F(GapTest, SharedBytesMayBeTakenAgain) {
  ASSERT_TRUE(gap.take_shared(shared, 1) && commit(shared, 1));
  *shared = 'o';
  EXPECT_TRUE(gap.take_shared(shared, kSharedBytes));
  EXPECT_EQ(*shared, 'o');
}

TEST_F(GapTest, StrangersAreLeftAlone) {
  ASSERT_TRUE(map_stranger(shared + page_size()) && map_stranger(rest + page_size()));
  EXPECT_FALSE(gap.take_shared(shared, 1));
  EXPECT_FALSE(gap.map(rest, kHugePage, false));
  EXPECT_TRUE(gap.map(rest + kHugePage, kHugePage, true));
}

TEST_F(GapTest, AStrangerMayComeAfterAFailure) {
  rlimit limit = {};
  ASSERT_EQ(getrlimit(RLIMIT_AS, &limit), 0);
  const rlimit nothing = {.rlim_cur = 0, .rlim_max = limit.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_AS, &nothing), 0);
  const bool taken = gap.take_shared(shared, 1);
  ASSERT_EQ(setrlimit(RLIMIT_AS, &limit), 0);
  ASSERT_FALSE(taken);

  ASSERT_TRUE(map_stranger(shared));
  EXPECT_FALSE(gap.take_shared(shared, 1));
  munmap(shared, page_size());
  EXPECT_TRUE(gap.take_shared(shared, 1));
}

}  // namespace
}  // namespace hugeslab::os
