// Real threads on real CPUs: preempted, moved, interrupted and frozen.
#include <gtest/gtest.h>
#include <semaphore.h>
#include <ucontext.h>

#include <chrono>
#include <set>
#include <thread>

#include "heap_rig.hpp"
#include "heap_stress.hpp"

namespace hugeslab::heap {
namespace {

#ifdef HUGESLAB_TSAN
constexpr unsigned kSteps = 12'000;
#else
constexpr unsigned kSteps = 60'000;
#endif

template <class Body>
void in_threads(unsigned count, const Body& body) {
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (unsigned index = 0; index < count; ++index) threads.emplace_back(body, index);
}

class Threads : public testing::TestWithParam<FrontKind> {
 protected:
  // Eight threads that keep changing CPUs. Returns how many of their requests failed.
  template <class Extra>
  size_t churn(Rig& rig, Extra now_and_then) {
    std::atomic<size_t> failures = 0;
    in_threads(8, [&](unsigned index) {
      Churn churn(rig, exchange_, index);
      for (unsigned step = 0; step < kSteps; ++step) {
        churn.step();
        if (step % (kSteps / 16) != 0) continue;
        migrate_to(cpus_[churn.below(cpus_.size())]);
        now_and_then();
      }
      failures += churn.failures();
    });
    EXPECT_EQ(rig->validate(), "");
    EXPECT_EQ(rig.totals().live_bytes, 0U);
    return failures;
  }
  size_t churn(Rig& rig) {
    return churn(rig, [] {});
  }

  // The first CPU that the test may use is node 0, and all others are node 1.
  Blueprint two_nodes(size_t bytes) const {
    Blueprint blueprint = {.nodes = {bytes, bytes}};
    for (Shape::Cpu& cpu : blueprint.cpus) cpu.node = 1;
    blueprint.cpus[cpus_[0]].node = 0;
    return blueprint;
  }

  const std::vector<unsigned> cpus_ = allowed_cpus();
  Exchange exchange_ = {};
};

INSTANTIATE_TEST_SUITE_P(Heap, Threads, testing::ValuesIn(kFrontKinds),
                         testing::PrintToStringParamName());

TEST_P(Threads, NeitherFailNorDrainWhileThereIsRoom) {
  Rig rig(GetParam(), {.nodes = {128 * MiB}});
  EXPECT_EQ(churn(rig), 0U);
  EXPECT_EQ(rig->events.drains, 0U);
  EXPECT_TRUE(rig.is_whole());
}

TEST_P(Threads, LoseNothingInAnArenaThatKeepsRunningFull) {
  Rig rig(GetParam(), two_nodes(10 * MiB));
  churn(rig, [&] { rig.release_all(rig.allocate_many(kMaxSmall + 1)); });
  EXPECT_GT(rig->events.drains, 0U);
  EXPECT_TRUE(rig.is_whole());
}

TEST_P(Threads, GrowAndTrimAtOnce) {
  Rig rig(GetParam(), {.nodes = {4 * MiB}, .reserve_bytes = GiB});
  std::atomic<size_t> trimmed = 0;
  const auto grow_and_trim = [&] {
    rig.release_all(rig.allocate_many(5 * MiB, 1));
    trimmed += rig->trim();
  };
  EXPECT_EQ(churn(rig, grow_and_trim), 0U);
  EXPECT_GT(trimmed, 0U);
  rig->trim();
  EXPECT_EQ(rig.totals().grown_bytes, 0U);
}

// The other thread takes the first tiles of what is being given back.
TEST_P(Threads, GiveGrowthBackBesideOneThatAllocates) {
  Rig rig(GetParam(), {.nodes = {2 * MiB}, .reserve_bytes = 4 * GiB});
  rig.allocate_all();
  std::atomic<bool> done = false;
  std::jthread other([&] {
    while (!done) rig.release(rig.allocate(300 * KiB));
  });
  const Space& space = rig->nodes()[0]->growth.zone.space;
  for (unsigned round = 0; round < kSteps / 100; ++round) {
    void* const block = rig.allocate(200 * MiB);
    const size_t first = rig->nodes()[0]->growth.zone.tile_of(block);
    rig.release(block);
    // The other may be in the middle of it.
    const auto is_idle = [&] {
      return space.is_dirty(first + 150 * MiB / kTileSize) &&
             space.map().is_free(first + 150 * MiB / kTileSize);
    };
    for (int naps = 0; naps < 5000 && is_idle(); ++naps) usleep(1000);
    EXPECT_FALSE(is_idle()) << round;
  }
  done = true;
}

// Few lengths, so that threads meet on the same slabs. One request takes all that is free.
TEST_P(Threads, ShareLargeBlocks) {
  Rig rig(GetParam(), {.nodes = {128 * MiB}});
  in_threads(4, [&](unsigned index) {
    std::minstd_rand random(index + 1);
    for (unsigned step = 0; step < kSteps / 4; ++step) {
      const size_t size = (5 + random() % 3) * kSlabSize;
      void* const block = rig.allocate(size);
      ASSERT_NE(block, nullptr);
      if (step % 8 == 0) rig->resize(block, size + 6 * kSlabSize);
      Stamp* const stamp = Stamp::put(block, rig->usable_size(block));
      Stamp* const other = exchange_[random() % 16].exchange(stamp, std::memory_order_acq_rel);
      if (other != nullptr) rig.release(other->remove());
      if (step % 512 == 0) rig.release_all(rig.allocate_many(rig.capacity() - 2 * kTileSize, 1));
    }
  });
  for (auto& place : exchange_) {
    if (Stamp* const stamp = place.exchange(nullptr)) rig.release(stamp->remove());
  }
  EXPECT_EQ(rig->validate(), "");
  EXPECT_TRUE(rig.is_whole());
}

// Cached blocks pin all of an empty arena, and several threads at once ask for what only a drain
// can free. One that is preempted keeps a block at most, which leaves the others enough.
TEST_P(Threads, DoNotGrowWhileAnotherIsMakingRoom) {
  constexpr size_t kSize = 4 * MiB;
  constexpr unsigned kThreads = 3;
  for (unsigned round = 1; round <= 10; ++round) {
    Rig rig(GetParam(), {.nodes = {32 * MiB}, .reserve_bytes = GiB});
    in_threads(1, [&](unsigned) {
      migrate_to(cpus_[round % cpus_.size()]);
      auto blocks = rig.allocate_many(2 * KiB, rig.capacity() / 10 * 9 / (2 * KiB));
      // Straight onto the stack, where no sweep finds them.
      const size_t step = blocks.size() / 16;
      for (size_t at = 0; at < blocks.size(); ++at) {
        if (at % step != 0) rig.release(blocks[at]);
      }
      rig.allocate_many(2 * KiB, 17);  // makes room on it
      for (size_t at = 0; at < blocks.size(); at += step) {
        auto& fronts = const_cast<Fronts&>(rig->fronts());
        while (!fronts.push_batch(rig.front(), class_of(2 * KiB), &blocks[at], 1)) continue;
      }
    });
    ASSERT_EQ(rig->nodes()[0]->arena.space.map().find_lowest(kSize / kTileSize), kNone);
    std::atomic<unsigned> ready = 0;
    in_threads(kThreads, [&](unsigned index) {
      migrate_to(cpus_[index % cpus_.size()]);
      for (++ready; ready != kThreads;) std::this_thread::yield();
      EXPECT_NE(rig.allocate(kSize), nullptr);
    });
    EXPECT_EQ(rig->events.growths.count, 0U) << round;
    EXPECT_EQ(rig->validate(), "");
  }
}

// Both count the same runs down, and none of those may stay for a lost count.
TEST_P(Threads, RetireTheRunsThatTheyEmptyTogether) {
  Rig rig(GetParam(), {.nodes = {64 * MiB}});
  const auto blocks = rig.allocate_many(256, 160'000);
  std::atomic<size_t> next = 0;
  in_threads(2, [&](unsigned index) {
    migrate_to(cpus_[index % cpus_.size()]);
    for (size_t at = 0; (at = next++) < blocks.size();) rig.release(blocks[at]);
  });
  EXPECT_LE(rig.totals().active_bytes, blocks.size() * 256 / 16);
  EXPECT_NE(rig.allocate_all(), nullptr);
  EXPECT_EQ(rig->validate(), "");
}

// Sees each block's node. Only the thread itself changes its CPU, so it knows where it is.
struct LocalityCheck {
  void* seen(void* block) {
    remote += rig.node_of(block) != node;
    return block;
  }
  template <class Wanted>
  void* allocate(const Wanted& wanted) {
    return seen(rig.allocate(wanted));
  }
  void* reallocate(void* block, size_t size) { return rig.reallocate(block, size); }
  void release(void* block) {
    sent_home += rig.node_of(block) != node;
    rig.release(block);
  }

  Rig& rig;
  unsigned node = 0;
  size_t remote = 0;
  size_t sent_home = 0;
};

TEST_P(Threads, GetLocalBlocksWhateverTheyFreeAndWhereverTheyWere) {
  if (cpus_.size() < 2) GTEST_SKIP() << "needs two CPUs";
  Rig rig(GetParam(), two_nodes(96 * MiB));
  in_threads(6, [&](unsigned index) {
    LocalityCheck check = {rig};
    Churn churn(check, exchange_, index);
    for (unsigned step = 0; step < kSteps; ++step) {
      if (step % (kSteps / 16) == 0) migrate_to(cpus_[check.node = churn.below(2)]);
      churn.step();
    }
    EXPECT_EQ(check.remote, 0U);
    EXPECT_GT(check.sent_home, 100U);
  });
  EXPECT_EQ(rig->validate(), "");
  for (const Node* node : rig->nodes()) EXPECT_EQ(node->spills, 0U);
  EXPECT_TRUE(rig.is_whole());
}

// TSan holds signals back until a point of its own choosing.
#ifdef HUGESLAB_RSEQ

using Clock = std::chrono::steady_clock;

// Only a broken test runs for this long.
constexpr std::chrono::seconds kPatience{60};

const char* interrupted_at(void* context) {
  return os::arch::interrupted_at(*static_cast<ucontext_t*>(context));
}

// The kernel aborts a section before it delivers the signal. So the handler finds that it has
// interrupted an abort label, which is known by the signature in front of it.
bool is_abort_label(const char* code) {
  const uint32_t signature = RSEQ_SIG;
  return reinterpret_cast<uintptr_t>(code) % 4096 >= sizeof signature &&
         std::memcmp(code - sizeof signature, &signature, sizeof signature) == 0;
}

// The handler changes the very stacks that the interrupted section was working on, and the threads
// are moved from node to node under its feet. The validator knows whose blocks a front may hold.
TEST(Rseq, SectionsThatAreAbortedChangeNothing) {
  constexpr unsigned kWantedAborts = 3000;
  static Rig* rig;
  static std::atomic<unsigned> aborts;
  static thread_local Stamp* kept;
  constexpr auto kSize = sizeof(Stamp);
  const auto handler = [](int, siginfo_t*, void* context) {
    aborts += is_abort_label(interrupted_at(context));
    if (kept != nullptr) rig->release(kept->remove());
    kept = kept == nullptr ? Stamp::put(rig->allocate(kSize), kSize) : nullptr;
  };

  const auto cpus = allowed_cpus();
  Blueprint blueprint = {.nodes = {16 * MiB, 16 * MiB}};
  for (size_t cpu = 0; cpu < blueprint.cpus.size(); ++cpu) blueprint.cpus[cpu].node = cpu % 2;
  Rig heap(FrontKind::kRseq, blueprint);
  rig = &heap;
  aborts = 0;
  const auto deadline = Clock::now() + kPatience;
  in_threads(4 * std::min<size_t>(cpus.size(), 4), [&](unsigned index) {
    std::minstd_rand random(index + 1);
    {
      Alarm alarm(handler);
      alarm.every(100'000);
      while (aborts < kWantedAborts && Clock::now() < deadline) {
        std::array<Stamp*, 600> stamps;
        const std::span some(stamps.data(), random() % stamps.size());
        for (Stamp*& stamp : some) stamp = Stamp::put(heap.allocate(kSize), kSize);
        if (random() % 256 == 0) migrate_to(cpus[random() % cpus.size()]);
        for (Stamp* stamp : some) heap.release(stamp->remove());
      }
    }
    if (kept != nullptr) heap.release(kept->remove());
  });
  RecordProperty("aborts", static_cast<int>(aborts));
  EXPECT_GE(aborts, kWantedAborts);
  EXPECT_EQ(heap->validate(), "");
  EXPECT_EQ(heap.totals().live_bytes, 0U);
  EXPECT_TRUE(heap.is_whole());
}

// A thread that a timer freezes wherever it is, if that is inside the heap.
class Victim {
 public:
  Victim(Rig& rig, Exchange& exchange, unsigned cpu) : rig_(rig) {
    self = this;
    sem_init(&frozen_, 0, 0);
    sem_init(&thawed_, 0, 0);
    thread_ = std::thread([this, &exchange, cpu] {
      migrate_to(cpu);
      Churn churn(*this, exchange, 0);
      Alarm alarm([](int, siginfo_t*, void* context) { self->freeze(interrupted_at(context)); });
      while (!done_) {
        rang_ = false;
        alarm.once(5'000 + churn.below(60'000));
        // Never to be had, but only a drain of every front shows that.
        if (churn.below(16) == 0) allocate(rig_.capacity() - 2 * kTileSize);
        while (!rang_) churn.step();
      }
    });
  }
  ~Victim() {
    done_ = true;
    sem_post(&thawed_);
    thread_.join();
  }

  // Returns the instruction at which the thread stood while `others` ran.
  template <class Others>
  const char* while_frozen(Others others) {
    while (sem_wait(&frozen_) != 0) continue;
    const char* const place = place_;
    others();
    sem_post(&thawed_);
    return place;
  }

  template <class Wanted>
  void* allocate(const Wanted& wanted) {
    return inside([&] { return rig_.allocate(wanted); });
  }
  void* reallocate(void* block, size_t size) { return rig_.reallocate(block, size); }
  void release(void* block) {
    inside([&] { return rig_.release(block), block; });
  }

 private:
  template <class Call>
  void* inside(Call call) {
    inside_.store(true, std::memory_order_relaxed);
    void* const result = call();
    inside_.store(false, std::memory_order_relaxed);
    return result;
  }

  void freeze(const char* place) {
    rang_ = true;
    if (!inside_ || done_) return;
    place_ = place;
    sem_post(&frozen_);
    const timespec deadline = {time(nullptr) + kPatience.count(), 0};
    if (sem_timedwait(&thawed_, &deadline) != 0) {
      os::die("the others are waiting for a thread that is frozen at %p", place);
    }
  }

  static inline Victim* self;
  Rig& rig_;
  sem_t frozen_, thawed_;
  std::atomic<bool> inside_ = false, rang_ = false, done_ = false;
  std::atomic<const char*> place_ = nullptr;
  std::thread thread_;
};

TEST_P(Threads, GoOnWhileOneIsFrozenInsideTheHeap) {
  Rig rig(GetParam(), {.nodes = {64 * MiB}});
  std::set<const char*> places;
  in_threads(1, [&](unsigned) {
    Churn churn(rig, exchange_, 1);
    void* const pin = rig.allocate(MiB);  // so that the victim never gets the whole arena
    {
      Victim victim(rig, exchange_, cpus_[0]);
      // From the victim's own CPU, whose front it may have claimed, and from another.
      for (const unsigned cpu : {cpus_.front(), cpus_.back()}) {
        migrate_to(cpu);
        for (unsigned round = 0; round < 600; ++round) {
          places.insert(victim.while_frozen([&] {
            for (unsigned step = 0; step < 200; ++step) churn.step();
          }));
        }
      }
    }
    rig.release(pin);
    EXPECT_EQ(churn.failures(), 0U);
  });
  RecordProperty("places", static_cast<int>(places.size()));
  EXPECT_GT(places.size(), 50U);
  EXPECT_GT(rig->events.drains, 0U);
  EXPECT_EQ(rig->validate(), "");
  EXPECT_TRUE(rig.is_whole());
}

#endif

}  // namespace
}  // namespace hugeslab::heap
