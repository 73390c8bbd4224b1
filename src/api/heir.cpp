#include "api/heir.hpp"

#include <algorithm>

#include "api/owners.hpp"
#include "fork/copy.hpp"
#include "fork/turn.hpp"
#include "os/clock.hpp"
#include "os/host.hpp"
#include "os/log.hpp"
#include "os/movable.hpp"
#include "os/no_cancellation.hpp"
#include "process/backing.hpp"
#include "process/holder.hpp"
#include "process/lock.hpp"
#include "process/placement.hpp"
#include "process/publish.hpp"
#include "profile/sampler.hpp"
#include "threads/hold.hpp"
#include "threads/sharing.hpp"

namespace hugeslab::api {

constinit std::atomic<int64_t> next_look_ns;

namespace {

using namespace fork;
using namespace threads;
using process::malloc_arena;

// A daemon's holder ends at once, and an upgrade's may drain for hours.
constexpr int64_t kShortestWaitNs = 200'000;
constexpr int64_t kLongestWaitNs = 250'000'000;

// For a thread that is in the middle of a disk's read, say.
constexpr int kHolds = 10;
constexpr int64_t kBetweenHoldsNs = 10'000'000;

constexpr char kLodged[] = "a child of clone shares its memory";
constexpr char kRestless[] = "one of its threads has its stack in the heap, or stays in the kernel";

// Written before next_look_ns, while the process has one thread.
process::Identity first_heir;
int64_t since_ns;

std::atomic<bool> is_diverted;

// The profiler and created arenas need the diversion too, and may come to need it meanwhile.
void end_diversion() {
  if (!is_diverted || !is_diverted.exchange(false)) return;
  const auto is_needed = [] { return profile::is_on() || owners::in_use; };
  malloc_arena.heap.divert(is_needed());
  std::atomic_thread_fence(std::memory_order_seq_cst);
  if (is_needed()) malloc_arena.heap.divert();
}

bool is_in_arena(const void* address) { return malloc_arena.contains(address); }

// From the copy until it is in place, nothing may write to the arena.
const char* obstacle_to_move(const Hold& hold) {
  if (const char* const writer = os::outside_writer()) return writer;
  if (has_lodger()) return kLodged;
  for (const heap::NodeMemory& part : malloc_arena.parts()) {
    if (const char* const unlike = os::unlike_pages(part.arena)) return unlike;
  }
  const bool at_rest = !is_memory_shared() && !is_in_arena(__builtin_frame_address(0)) &&
                       !is_in_arena(&errno) && hold.writes_nowhere_that(is_in_arena);
  return at_rest ? nullptr : kRestless;
}

// Null once the copy has taken the arena's place.
const char* try_to_move(Copy& copy, const lease::Instance& instance) {
  Hold hold("this process can't move onto its arena");
  if (os::ThreadList::count() != 1 && !hold.begin(program_signals()))
    return "its threads could not be held still";
  const char* const obstacle = obstacle_to_move(hold);
  if (obstacle == nullptr) {
    if (!copy.fill() || !copy.install())
      os::die("can't move the heap: %m. Raise vm.max_map_count.");
    process::note_backing(malloc_arena, instance);
    malloc_arena.is_child = false;
    // In place: a new one could belong to an arena of mallctl's, and go when that is reset.
    auto& choice = const_cast<process::Choice&>(*malloc_arena.choice);
    choice.lazy = choice.for_child = false;
  }
  if (hold.is_in_force()) hold.end();
  return obstacle;
}

void move_onto_arena() {
  Arena& arena = malloc_arena;
  const config::Arena& settings = arena.choice->settings;
  // Where they are certain to fail, no instance is spent.
  if (const char* const writer = os::outside_writer()) throw Error(std::string(writer) + '.');
  if (has_lodger()) throw Error(std::string(kLodged) + '.');
  const lease::Instance instance = process::acquire_for_heir(arena);
  Copy copy(arena, instance);
  copy.fault_in();
  const char* obstacle = try_to_move(copy, instance);
  for (int holds = 1; obstacle == kRestless && holds < kHolds; ++holds) {
    os::nap(kBetweenHoldsNs);
    obstacle = try_to_move(copy, instance);
  }
  if (obstacle != nullptr) throw Error(std::string(obstacle) + '.');

  if (settings.when_full == config::WhenFull::kFail) {
    for (heap::Node* node : arena.heap.nodes()) node->growth.close();
  }
  // A priority mutex that was made in ordinary memory has gone unnoticed, so no Handover is safe.
  if (instance.file) keep_from_children(arena, instance, false);
  if (instance.file) process::dump_shared_huge_pages();
  if (instance.file && settings.threaded_fork == config::ThreadedFork::kExact) {
    say_once_that_forks_pause(arena, "this process has inherited it. Start it as the holder.");
  }
  arena.binds_memory = process::may_bind(arena, os::read_topology(), instance);
  process::mark_as_heir();
  process::publish();
  arena.ranges.populate(settings.name);
  if (settings.lock_process) process::lock_again();
}

void inherit() {
  try {
    move_onto_arena();
  } catch (const std::exception& error) {
    os::log(
        "process %d goes on after %d, but without the huge pages of arena \"%s\": %s To have them "
        "from the start, keep the server in the foreground, or set children = \"lease\".",
        getpid(), process::holder().pid, malloc_arena.choice->settings.name.c_str(), error.what());
  }
}

bool is_next_in_line() {
  return process::holder().has_ended() && (first_heir.pid == getpid() || first_heir.has_ended());
}

}  // namespace

void become_heir() {
  // The child of a vfork would make its parent one.
  if (!process::may_inherit(malloc_arena) || is_memory_shared()) return;
  const os::NoCancellation no_cancellation;
  first_heir = process::Identity::of_self();
  since_ns = os::now_ns();
  next_look_ns = since_ns;
}

void divert_to_look() noexcept {
  if (is_diverted || os::now_ns() < next_look_ns) return;
  malloc_arena.heap.divert();
  is_diverted = true;
  if (next_look_ns == 0) end_diversion();
}

void look_for_holder() {
  end_diversion();
  const int64_t now = os::now_ns();
  int64_t due = next_look_ns;
  if (due == 0 || now < due || is_memory_shared()) return;
  const int64_t wait = std::clamp((now - since_ns) / 16, kShortestWaitNs, kLongestWaitNs);
  if (!next_look_ns.compare_exchange_strong(due, now + wait)) return;

  const os::NoCancellation no_cancellation;
  const int saved_errno = errno;
  // No waiting for the turn: this thread may have it, and be allocating for a fork.
  if (is_next_in_line() && take_turn({})) {
    if (next_look_ns.exchange(0) != 0) inherit();
    end_turn();
    end_diversion();
  }
  errno = saved_errno;
}

}  // namespace hugeslab::api
