#include "fork/attempt.hpp"

#include <sys/single_threaded.h>
#include <sys/stat.h>
#include <sysexits.h>

#include "fork/grant.hpp"
#include "fork/turn.hpp"
#include "os/arch.hpp"
#include "os/clock.hpp"
#include "os/log.hpp"

namespace hugeslab::fork {
namespace {

constexpr char kPriorityMutex[] =
    "PTHREAD_PRIO_INHERIT mutex, which can't be locked during an exact copy. Keep such mutexes in "
    "static or mmap memory";

// A handover needs a table of descriptors on each side, the pidfd's argument, and a parent that
// runs while the child copies.
constexpr long kNotWithHandover = CLONE_FILES | CLONE_PIDFD | CLONE_PARENT_SETTID | CLONE_VFORK;

std::atomic<bool> handing_over;

// glibc knows only whether there ever was a second thread. A "no" stays true until the clone,
// since only this thread could start one.
bool has_other_threads() {
  struct stat tasks = {};  // has two links, and one for each thread
  return __libc_single_threaded == 0 &&
         (stat("/proc/self/task", &tasks) != 0 || tasks.st_nlink != 3);
}

// A thread can be joined a moment before the kernel stops counting it.
bool other_threads_end() {
  for (int waits = 0; waits < 50; ++waits) {
    os::nap(1'000'000);
    if (!has_other_threads()) return true;
  }
  return false;
}

[[noreturn]] void give_up(const char* reason) {
  os::log("the child of a fork has no heap: %s", reason);
  _exit(EX_OSERR);
}

}  // namespace

// Each side sets its flag and then reads the other's. A fork that has missed ours is waited for:
// the mutex's first write then waits for its page, and no later fork takes that away again. Not
// the turn, whose holder may be waiting for a lock of glibc's that this thread has.
void note_priority_mutex(const void* address) {
  const Arena* const arena = process::pool_arena_of(address);
  if (arena == nullptr) return;
  guard_of(*arena).has_priority_mutex = true;
  while (handing_over) os::nap(kNapNs);
}

void Attempt::prepare(long clone_flags) {
  // The kernel writes the child's thread id and rseq fields there before the child's first step.
  if (process::pool_arena_of(&errno) != nullptr) {
    throw Error(
        "this thread was created on a stack from malloc, so its control block is in the heap. "
        "Take that stack from mmap, or fork on another thread.");
  }
  clone_flags_ = clone_flags;
  threaded_ = has_other_threads();
  size_t handovers = 0;
  for (Arena* arena : arenas()) {
    if (!arena->is_hugetlb()) continue;
    Copy* const copy = new (&copies_[count_]) Copy(*arena, choose_method(*arena));
    ++count_;
    if (copy->method == Method::kHandover) handed_over_[handovers++] = copy;
  }
  if (handovers != 0) handover_.prepare({handed_over_, handovers});
}

Method Attempt::choose_method(const Arena& arena) {
  const config::Arena& settings = arena.choice->settings;
  if ((clone_flags_ & CLONE_FILES) != 0 && settings.children == config::Children::kLease) {
    throw Error("a child that shares its parent's descriptors can't lease an instance of arena \"" +
                settings.name + "\". Drop CLONE_FILES, or set children = \"private\".");
  }
  if (!threaded_) return Method::kAlone;
  if (settings.threaded_fork == config::ThreadedFork::kCopy) return Method::kBesideThreads;
  const std::string obstacle = obstacle_to_handover(arena);
  if (obstacle.empty()) return Method::kHandover;
  if (other_threads_end()) return Method::kAlone;
  throw Error("this process has threads, and " + obstacle);
}

std::string Attempt::obstacle_to_handover(const Arena& arena) {
  const std::string& name = arena.choice->settings.name;
  if (!os::arch::kHasUserDispatch) {
    return "an exact copy of arena \"" + name +
           "\" needs Syscall User Dispatch, which this architecture lacks. Set backing = \"thp\"" +
           kOrCopy;
  }
  if (guard_of(arena).has_priority_mutex) {
    return "in arena \"" + name + "\" has made a " + kPriorityMutex + kOrCopy;
  }
  if ((clone_flags_ & kNotWithHandover) != 0) {
    return "an exact copy of arena \"" + name +
           "\" rules out CLONE_FILES, CLONE_PIDFD, CLONE_PARENT_SETTID and CLONE_VFORK. Drop them" +
           kOrCopy;
  }
  if (handover_.open()) return {};
  const std::string needs = "an exact copy of arena \"" + name + "\" needs userfaultfd: ";
  try {
    renew_grant(arena);
  } catch (const Error& error) {
    return needs + error.what();
  }
  if (handover_.open()) return {};
  const int code = errno;
  if (code == EMFILE) return needs + "no descriptor is left. Raise ulimit -n.";
  return needs + std::strerror(code) + ". " + how_to_get_userfaultfd(arena) + kOrCopy;
}

pid_t Attempt::fork(const os::ForkCall& call) {
  fill_copies();
  handing_over = hands_over();
  const pid_t pid = has_new_priority_mutex() ? -ENOMEM : handover_.fork(call);
  handing_over = false;
  if (pid == 0) set_up_child();
  if (pid > 0) count_copies();
  return pid;
}

bool Attempt::has_new_priority_mutex() {
  const bool found = std::ranges::any_of(copies(), [](const Copy& copy) {
    return copy.method == Method::kHandover && guard_of(copy.arena).has_priority_mutex;
  });
  if (found) os::log("fork refused: another thread has just made a %s%s", kPriorityMutex, kOrCopy);
  return found;
}

void Attempt::fill_copies() {
  for (const Copy& copy : copies()) {
    if (copy.method != Method::kHandover) copy.fill();
  }
}

void Attempt::count_copies() {
  for (const Copy& copy : copies()) copy.arena.fork_copies.add(1);
}

void Attempt::set_up_child() {
  for (Copy& copy : copies()) {
    if (!copy.install()) give_up("mremap failed. Raise vm.max_map_count.");
  }
  try {
    // Settling allocates, and nothing may be allocated from a torn heap.
    const bool was_serving = process::serving.exchange(false);
    for (Copy& copy : copies()) {
      if (copy.method == Method::kBesideThreads) process::abandon_heap(copy.arena);
    }
    for (Copy& copy : copies()) copy.settle();
    process::serving = was_serving;
  } catch (const std::exception& error) {
    give_up(error.what());
  }
  if (!process::has_pool_pages() && (clone_flags_ & CLONE_FILES) == 0) drop_grant();
}

}  // namespace hugeslab::fork
