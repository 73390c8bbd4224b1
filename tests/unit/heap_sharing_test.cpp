// Processes that share one heap, and die in it.
#include <sys/wait.h>

#include "heap_fixture.hpp"
#include "heap_stress.hpp"

namespace hugeslab::heap {
namespace {

class Sharing : public testing::TestWithParam<FrontKind> {
 protected:
  static constexpr size_t kBytes = 128 * MiB;

  Sharing() {
    constexpr int kFlags = MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED;
    EXPECT_NE(mmap(memory_.arena.data(), kBytes, PROT_READ | PROT_WRITE, kFlags, -1, 0),
              MAP_FAILED);
    heap_->build(shape(0));
  }
  ~Sharing() override { munmap(memory_.arena.data(), kBytes); }

  Shape shape(unsigned member) const {
    const bool rseq = GetParam() == FrontKind::kRseq && os::enable_rseq();
    return {.nodes = {&memory_, 1},
            .cpus = cpus_,
            .rseq = rseq,
            .boundary_bytes = GiB,
            .shared = true,
            .member = member};
  }

  // Runs until it is killed.
  template <class Work>
  pid_t start(unsigned member, Work work) {
    const pid_t child = fork();
    if (child != 0) return child;
    heap_->join(shape(member));
    work();
    while (true) pause();
  }

  static void end(pid_t child) {
    int status = 0;
    EXPECT_TRUE(kill(child, SIGKILL) == 0 && waitpid(child, &status, 0) == child);
    EXPECT_EQ(status, SIGKILL);
  }

  void* allocate(size_t size) {
    void* block = nullptr;
    return size <= kMaxSmall && heap_->try_allocate(class_of(size), block)
               ? block
               : heap_->allocate({.size = size});
  }
  void release(void* block) {
    if (!heap_->try_release(block)) heap_->release(block);
  }

  NodeMemory memory_ = {0, {os::reserve(kBytes), kBytes}};
  std::vector<Shape::Cpu> cpus_ = std::vector<Shape::Cpu>(get_nprocs_conf());
  std::unique_ptr<Heap> heap_ = std::make_unique<Heap>();
};

INSTANTIATE_TEST_SUITE_P(Heap, Sharing, testing::ValuesIn(kFrontKinds),
                         testing::PrintToStringParamName());

TEST_P(Sharing, ADeadMembersBlocksStayAndItsCacheComesBack) {
  auto& kept = *static_cast<std::atomic<Stamp*>*>(heap_->root());
  const pid_t child = start(5, [&] {
    for (size_t size = 16; size < 100 * KiB; size += size / 3) release(allocate(size));
    kept = Stamp::put(allocate(1000), 1000);
  });
  while (kept == nullptr) usleep(1000);
  end(child);
  EXPECT_EQ(heap_->members(), 1U << 5);
  EXPECT_GT(report::totals(*heap_).cached_bytes, 0U);

  heap_->bury(5);
  EXPECT_EQ(heap_->members(), 0U);
  EXPECT_EQ(report::totals(*heap_).cached_bytes, 0U);
  EXPECT_EQ(report::totals(*heap_).live_bytes, rounded_size(1000));
  heap_->join(shape(Heap::kNoMember));
  release(kept.load()->remove());
  EXPECT_EQ(report::totals(*heap_).active_bytes, 0U);
}

// All that they hold is in the root, so whatever else is missing was lost inside a call.
TEST_P(Sharing, MembersThatAreKilledAtAnyInstructionDamageNothingAndLoseLittle) {
  constexpr size_t kKills = 300;
  auto& exchange = *static_cast<Exchange*>(heap_->root());
  const auto work = [&] {
    std::minstd_rand random(getpid());
    while (true) {
      const size_t size = sizeof(Stamp) + random() % (random() % 8 == 0 ? 20 * KiB : 300);
      for (size_t left = random() % 300, at = random(); left != 0; --left) {
        void* const block = allocate(size);
        if (block == nullptr) os::die("the arena has filled up");
        Stamp* const old = exchange[at++ % exchange.size()].exchange(Stamp::put(block, size));
        if (old != nullptr) release(old->remove());
      }
    }
  };
  std::array<pid_t, 3> members = {start(1, work), start(2, work), start(3, work)};
  std::minstd_rand random;
  for (size_t kills = 0; kills < kKills; ++kills) {
    usleep(random() % 2000);
    const unsigned victim = random() % members.size();
    end(members[victim]);
    members[victim] = start(1 + victim, work);
  }
  for (unsigned member = 1; const pid_t child : members) {
    end(child);
    heap_->bury(member++);
  }
  for (Stamp* stamp : exchange) {
    if (stamp != nullptr) release(stamp->remove());
  }
  EXPECT_EQ(heap_->validate(), "");
  size_t bytes = 0;
  while (allocate(kTileSize) != nullptr) bytes += kTileSize;
  const size_t lost = kBytes - report::totals(*heap_).metadata_bytes - bytes;
  RecordProperty("lost_kib", static_cast<int>(lost / KiB));
  EXPECT_LE(lost, kKills * 128 * KiB);
}

}  // namespace
}  // namespace hugeslab::heap
