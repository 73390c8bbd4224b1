#include "process/fork/attempt.hpp"

#include <sys/single_threaded.h>
#include <sys/stat.h>
#include <sysexits.h>

#include "os/log.hpp"
#include "process/fork.hpp"
#include "process/fork/undisturbed.hpp"

namespace hugeslab::process {
namespace {

constexpr char kPriorityMutex[] =
    "PTHREAD_PRIO_INHERIT mutex, which can't be locked during an exact copy. Keep such mutexes in "
    "static or mmap memory, or set threaded_fork = \"copy\" if the child only calls exec or the "
    "threads are idle.";

std::atomic<bool> has_priority_mutex[kMaxArenas];  // in the order of arenas()
std::atomic<bool> handing_over;

size_t index_of(const Arena& arena) {
  return std::ranges::find(arenas(), &arena) - arenas().begin();
}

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
    usleep(1000);
    if (!has_other_threads()) return true;
  }
  return false;
}

[[noreturn]] void give_up(const char* reason) {
  os::log("the child of a fork has no heap: %s", reason);
  _exit(EX_OSERR);
}

}  // namespace

bool is_in_hugetlb_arena(const void* address) {
  return std::ranges::any_of(arenas(), [&](const Arena* arena) {
    const heap::Node* const node = arena->heap.node_of(address);
    return arena->is_hugetlb() && node != nullptr && node->arena.contains(address);
  });
}

// Each side sets its flag and then reads the other's. A fork that has missed ours is waited for:
// the mutex's first write then waits for its page, and no later fork takes that away again. Not
// `opening`, whose holder may be waiting for a lock of glibc's that this thread has.
void note_priority_mutex(const void* address) {
  if (!is_in_hugetlb_arena(address)) return;
  has_priority_mutex[index_of(*arena_of(address))] = true;
  while (handing_over) {
    const Undisturbed undisturbed;
    usleep(100);
  }
}

void Attempt::prepare() {
  // The kernel writes the child's thread id and rseq fields there before the child's first step.
  if (is_in_hugetlb_arena(&errno)) {
    throw Error(
        "this thread was created on a stack from malloc, so its control block is in the heap. "
        "Take that stack from mmap, or fork on another thread.");
  }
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
  if (!threaded_) return Method::kAlone;
  if (settings.threaded_fork == config::ThreadedFork::kCopy) return Method::kBesideThreads;
  if (has_priority_mutex[index_of(arena)]) {
    if (other_threads_end()) return Method::kAlone;
    throw Error("this process has threads, and in arena \"" + settings.name + "\" has made a " +
                kPriorityMutex);
  }
  if (handover_.open()) return Method::kHandover;

  const int code = errno;
  if (other_threads_end()) return Method::kAlone;
  throw Error("this process has threads, and an exact copy of arena \"" + settings.name +
              "\" needs userfaultfd: " + std::strerror(code) +
              (code == EMFILE ? ". Raise the limit on open files (ulimit -n)."
                              : ". Give it access to /dev/userfaultfd, or set threaded_fork = "
                                "\"copy\" if the child only calls exec or the threads are idle."));
}

pid_t Attempt::fork(const os::ForkCall& call) {
  fill_copies();
  handing_over = handed_over_[0] != nullptr;
  const pid_t pid = has_new_priority_mutex() ? -ENOMEM : handover_.fork(call);
  handing_over = false;
  if (pid == 0) set_up_child();
  if (pid > 0) count_copies();
  return pid;
}

bool Attempt::has_new_priority_mutex() {
  const bool found = std::ranges::any_of(copies(), [](const Copy& copy) {
    return copy.method == Method::kHandover && has_priority_mutex[index_of(copy.arena)];
  });
  if (found) os::log("fork refused: another thread has just made a %s", kPriorityMutex);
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
    // Torn heaps go first: nothing may be allocated from one, and settling allocates.
    Arena* torn[kMaxArenas];
    size_t torn_count = 0;
    for (Copy& copy : copies()) {
      if (copy.method != Method::kBesideThreads) continue;
      copy.settle();
      torn[torn_count++] = &copy.arena;
    }
    start_afresh({torn, torn_count});
    for (Copy& copy : copies()) {
      if (copy.method != Method::kBesideThreads) copy.settle();
    }
  } catch (const std::exception& error) {
    give_up(error.what());
  }
}

}  // namespace hugeslab::process
