// When a heap grows, by how much, and when it gives that back.
#include <sys/wait.h>

#include <functional>
#include <random>

#include "heap_fixture.hpp"

namespace hugeslab::heap {
namespace {

using Growing = HeapFixture;
INSTANTIATE_TEST_SUITE_P(Heap, Growing, testing::ValuesIn(kFrontKinds),
                         testing::PrintToStringParamName());

// Called by a thread that has got as far as a system call for its growth.
std::function<void()> at_page_call;

long page_call(long number, void* start, size_t bytes, int argument) {
  if (at_page_call) at_page_call();
  return syscall(number, start, bytes, argument);
}

const Blueprint kGrowing = {.nodes = {8 * MiB}, .cpus = {{0}, {0}}, .reserve_bytes = 2 * GiB};

std::vector<void*> allocate_spike(Rig& rig, size_t bytes, size_t least, size_t most) {
  std::minstd_rand random;
  std::vector<void*> blocks;
  for (size_t done = 0, size = 0; done < bytes; done += size) {
    size = least + random() % (most - least + 1);
    blocks.push_back(rig.allocate(size));
  }
  return blocks;
}

TEST_P(Growing, GrowsOnlyWhenFullAndTrimsBackToNothing) {
  Rig& rig = build({.nodes = {8 * MiB}, .cpus = {{0}, {0}}, .reserve_bytes = 256 * MiB});
  for (const size_t size : kTinyMidAndLarge) {
    auto blocks = rig.allocate_many(size, 6 * MiB / rounded_size(size));
    EXPECT_EQ(rig.totals().grown_bytes, 0U) << size;
    const auto more = rig.allocate_many(size, 10 * MiB / rounded_size(size));
    const size_t grown = rig.totals().grown_bytes;
    EXPECT_GT(grown, 7 * MiB) << size;
    EXPECT_LE(grown, 16 * MiB) << size;
    EXPECT_EQ(rig->validate(), "");

    cpu_.move_to(1);
    rig.release_all(blocks);
    rig.release_all(more);
    cpu_.move_to(0);
    EXPECT_EQ(rig->trim(), grown) << size;
    EXPECT_EQ(rig.totals().grown_bytes, 0U) << size;
  }
  EXPECT_EQ(rig->events.failures.count, 0U);
}

TEST_P(Growing, TrimLeavesLiveGrowthAlone) {
  Rig& rig = build({.nodes = {2 * MiB}, .cpus = {{0}}, .reserve_bytes = 64 * MiB});
  auto blocks = rig.allocate_many(KiB, 12'000);
  auto* const kept = static_cast<char*>(blocks.back());
  blocks.pop_back();
  *kept = 'x';
  rig.release_all(blocks);
  rig->trim();
  EXPECT_EQ(rig.totals().grown_bytes, kHugePage);
  EXPECT_EQ(*kept, 'x');
}

TEST_P(Growing, AVeryLargeGrownBlockGoesBackWhenFreed) {
  Rig& rig = build({.nodes = {4 * MiB}, .cpus = {{0}}, .reserve_bytes = GiB});
  void* const block = rig.allocate(200 * MiB);
  EXPECT_GE(rig.totals().grown_bytes, 200 * MiB);
  rig.release(block);
  EXPECT_EQ(rig.totals().grown_bytes, 0U);
}

TEST_P(Growing, GrowthEndsWithItsAddressSpace) {
  Rig& rig = build({.nodes = {2 * MiB}, .cpus = {{0}}, .reserve_bytes = Growth::kMinReserve});
  const auto blocks = rig.allocate_many(kSlabSize);
  EXPECT_GT(rig.totals().grown_bytes, 0U);
  EXPECT_EQ(blocks.size() * kSlabSize, rig.capacity() + rig.totals().grown_bytes);
}

TEST_P(Growing, NoGrowthIsUsedBesideAnEmptyArena) {
  Rig& rig = build({.nodes = {64 * MiB}, .cpus = {{0}}, .reserve_bytes = GiB});
  for (const bool reversed : {false, true}) {
    auto blocks = rig.allocate_many(MiB, 70);
    if (reversed) std::ranges::reverse(blocks);
    rig.release_all(blocks);
    blocks = rig.allocate_many(MiB, 8);
    for (void* block : blocks) EXPECT_TRUE(rig->nodes()[0]->arena.contains(block));
    rig.release_all(blocks);
  }
}

TEST_P(Growing, BesideAStoppedGrowerAThreadOrAChildAddsOneSuperSlab) {
  for (const size_t size : {4 * KiB, kSlabSize, MiB}) {
    Rig& rig = build(kGrowing);
    rig.allocate_many(size, 10 * MiB / size);
    const auto adds_one = [&] {
      const size_t before = rig.totals().grown_bytes;
      return rig.allocate(size) != nullptr && rig.totals().grown_bytes <= before + kHugePage;
    };
    for (int stop = 1; stop <= 12; ++stop) {
      int calls = 0;
      at_page_call = [&] {
        if (++calls != stop) return;
        const pid_t child = fork();
        if (child == 0) {
          rig->recover_after_fork();
          _exit(adds_one() ? 0 : 1);
        }
        int status = -1;
        EXPECT_TRUE(waitpid(child, &status, 0) == child && status == 0) << stop;
        EXPECT_TRUE(adds_one()) << stop;
      };
      while (calls < stop && rig.allocate(size) != nullptr) continue;
      at_page_call = nullptr;
      EXPECT_GE(calls, stop);
    }
  }
}

// Each is stopped in its system call until the next has finished.
TEST_P(Growing, AHerdThatGrowsAtOnceKeepsLittleMoreThanItNeeds) {
  Rig& rig = build(kGrowing);
  rig.allocate_many(4 * KiB, rig.capacity() / (4 * KiB));
  int herd = 200;
  at_page_call = [&] {
    if (herd == 0) return;
    --herd;
    EXPECT_NE(rig.allocate(4 * KiB), nullptr);
  };
  rig.allocate(4 * KiB);
  at_page_call = nullptr;
  EXPECT_EQ(herd, 0);
  EXPECT_LE(rig.totals().grown_bytes, 28 * MiB);
}

TEST_P(Growing, LargeBlocksLieCloseAndTheLastGrowsWhereItIs) {
  Rig& rig = build(kGrowing);
  const auto blocks = rig.allocate_many(1100 * KiB, 200);
  EXPECT_LE(rig.totals().grown_bytes, 200 * (1100 * KiB + 3 * kTileSize));
  EXPECT_TRUE(rig->resize(blocks.back(), 300 * MiB));
  static_cast<char*>(blocks.back())[300 * MiB - 1] = 1;
}

TEST_P(Growing, OnlyWhatIsMappedIsOwned) {
  Rig& rig = build(kGrowing);
  auto* const block = static_cast<char*>(rig.allocate(100 * MiB));
  EXPECT_TRUE(rig->owns(block) && rig->owns(block + 100 * MiB - 1) &&
              rig->owns(rig.arena().data()));
  EXPECT_FALSE(rig->owns(block + 200 * MiB));
  rig.release(block);
  EXPECT_FALSE(rig->owns(block));
}

TEST_P(Growing, AShuffledSpikeGoesBackWhicheverCoreFreesIt) {
  for (const auto& [least, most] :
       {std::pair{4 * KiB, 4 * KiB}, {size_t{16}, 16 * KiB}, {size_t{16}, 600 * KiB}}) {
    for (const int freeing_cpu : {0, 1}) {
      Rig& rig = build(kGrowing);
      cpu_.move_to(0);
      auto blocks = allocate_spike(rig, 400 * MiB, least, most);
      std::ranges::shuffle(blocks, std::minstd_rand());
      cpu_.move_to(freeing_cpu);
      rig.release_all(blocks);
      EXPECT_LE(rig.totals().grown_bytes, 128 * MiB)
          << "up to " << most << ", on CPU " << freeing_cpu;
    }
  }
}

TEST_P(Growing, AShuffledSpikeGoesBackThoughItsThreadMovesMeanwhile) {
  for (const size_t least : {KiB, 8 * KiB}) {
    Rig& rig = build(kGrowing);
    cpu_.move_to(0);
    auto blocks = allocate_spike(rig, 400 * MiB, least, 8 * KiB);
    std::ranges::shuffle(blocks, std::minstd_rand());
    for (size_t at = 0; at < blocks.size(); ++at) {
      cpu_.move_to(at < blocks.size() / 2 ? 1 : 0);
      rig.release(blocks[at]);
    }
    for (size_t step = 0; step < 150'000; ++step) rig.release(rig.allocate(step % 1000 * 50));
    EXPECT_LE(rig.totals().grown_bytes, 128 * MiB) << least;
  }
}

TEST_P(Growing, AHeapThatSwingsStopsMappingAndASmallSwingMakesNoSystemCall) {
  for (const size_t size : {4 * KiB, 100 * KiB, 3 * MiB, 150 * MiB}) {
    Rig& rig = build(kGrowing);
    size_t growths = 0;
    for (int swing = 0; swing < 8; ++swing) {
      if (swing == 4) growths = rig->events.growths.count;
      rig.release_all(rig.allocate_many(size, 150 * MiB / size));
    }
    EXPECT_EQ(rig->events.growths.count, growths) << size;

    size_t calls = 0;
    rig->trim();
    for (int swing = 0; swing < 8; ++swing) {
      if (swing == 2) at_page_call = [&] { ++calls; };
      rig.release_all(rig.allocate_many(size, 20 * MiB / size));
    }
    at_page_call = nullptr;
    EXPECT_EQ(calls, 0U) << size;
  }
}

TEST_P(Growing, AZeroedBlockIsZeroAndLeavesItsNeighboursAlone) {
  Rig& rig = build({.nodes = {2 * MiB}, .cpus = {{0}}, .reserve_bytes = GiB});
  rig.allocate(300 * MiB);  // so that the front may cache, and runs are long
  for (size_t size = 40 * KiB; size < 400 * KiB; size += size / 9) {
    const auto blocks = rig.allocate_many(size, 16);
    const size_t usable = rig->usable_size(blocks[0]);
    for (void* block : blocks) std::memset(block, 0xa5, usable);
    for (size_t at = 0; at < blocks.size(); at += 2) rig.release(blocks[at]);
    for (size_t at = 0; at < blocks.size(); at += 2) {
      EXPECT_TRUE(is_zero(rig.allocate({.size = size, .zeroed = true}), usable)) << size;
    }
    for (size_t at = 1; at < blocks.size(); at += 2)
      EXPECT_EQ(std::memchr(blocks[at], 0, usable), nullptr) << size;
  }
}

TEST_P(Growing, ASmallBlockGrowsTheHeapOnceWhereverLargeOnesHaveBeen) {
  Rig& rig = build(kGrowing);
  rig.release_all(rig.allocate_many(64 * MiB));  // up to the top, and until one fails
  for (int round = 0; round < 4; ++round) {
    const size_t before = rig->events.growths.count;
    rig.allocate_many(4 * KiB, 10 * MiB / (4 * KiB));
    EXPECT_LE(rig->events.growths.count - before, 6U);
    rig->resize(rig.allocate(300 * KiB), 5 * MiB);
    rig.allocate(50 * MiB);
  }
}

}  // namespace
}  // namespace hugeslab::heap

extern "C" int mprotect(void* start, size_t bytes, int access) noexcept {
  return hugeslab::heap::page_call(SYS_mprotect, start, bytes, access);
}
extern "C" int madvise(void* start, size_t bytes, int advice) noexcept {
  return hugeslab::heap::page_call(SYS_madvise, start, bytes, advice);
}
