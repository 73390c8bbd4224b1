// The atfork handlers. Signals are blocked and `opening` is held from the first to the last, so one
// fork at a time uses the state here, and none can begin in a signal handler in the middle of one.
#include <pthread.h>
#include <sys/single_threaded.h>
#include <sysexits.h>

#include <csignal>

#include "os/log.hpp"
#include "process/fork.hpp"
#include "process/fork/attempt.hpp"
#include "process/fork/orphans.hpp"
#include "process/fork/undisturbed.hpp"
#include "process/publish.hpp"

// pthread_atfork() passes its caller's object, whose handlers end with that object's destructors.
// Those of other objects run later, and may fork.
extern "C" int __register_atfork(void (*prepare)(), void (*parent)(), void (*child)(),
                                 void* object);

namespace hugeslab::process {

constinit std::mutex opening;

namespace {

// Not an object with a destructor: another thread may call exit() during a fork.
alignas(Attempt) std::byte storage[sizeof(Attempt)];
Attempt* attempt;  // null if the kernel's own copy-on-write serves every arena
bool refused;
bool trapped;
bool had_threads;

sigset_t program_signals;
int program_cancel_state;

// Where the kernel copies every arena, _Fork needs no lock. It counts itself and then reads the
// flag, and lock_all_forks() sets the flag and then reads the count, so one sees the other.
std::atomic<bool> all_forks_lock;
std::atomic<int> unlocked_forks;

// How long _Fork waits for `opening`.
constexpr time_t kLockSeconds = 2;

pid_t at_clone(const os::ForkCall& call) { return refused ? -ENOMEM : attempt->fork(call); }

// Without the trap, the copy is made now and installed by the child's handler. glibc leaves the
// heap alone in between only if the process has never had threads.
void go_on_without_trap(int code) {
  if (!refused && __libc_single_threaded != 0 && !is_in_hugetlb_arena(__builtin_frame_address(0))) {
    return attempt->fill_copies();
  }
  refused = true;
  os::log(
      "the child of this fork will die at once: it can't be given a heap, and the fork can't be "
      "made to fail without Syscall User Dispatch (%s). Allow prctl, or use posix_spawn or "
      "backing = \"thp\".",
      std::strerror(code));
}

void begin_attempt() {
  keep_count_of_children();
  attempt = new (storage) Attempt;
  refused = false;
  try {
    attempt->prepare();
  } catch (const std::exception& error) {
    os::log("fork refused: %s", error.what());
    refused = true;
  }
  trapped = os::set_fork_trap(at_clone);
  if (!trapped) go_on_without_trap(errno);
}

void begin() {
  had_threads = __libc_single_threaded == 0;
  if (std::ranges::any_of(arenas(), &Arena::is_hugetlb)) begin_attempt();
}

void end() {
  if (attempt != nullptr) {
    os::clear_fork_trap();
    std::destroy_at(std::exchange(attempt, nullptr));
  }
}

void end_in_parent() {
  if (attempt != nullptr && !trapped && !refused) attempt->count_copies();
  end();
}

void adopt_arenas(bool parent_had_threads) {
  for (Arena* arena : arenas()) {
    // With one thread, whatever is under way is this thread's own, and goes on after its signal.
    if (parent_had_threads) arena->heap.recover_after_fork();
    if (!arena->is_hugetlb()) arena->is_child = true;
    arena->fork_copies = 0;
  }
  all_forks_lock = std::ranges::any_of(arenas(), &Arena::is_hugetlb);
  unlocked_forks = 0;
  if (!arenas().empty()) publish();
}

void end_in_child() {
  if (attempt != nullptr && !trapped) {
    if (refused) _exit(EX_OSERR);
    attempt->set_up_child();
  }
  adopt_arenas(had_threads);
  end();
}

void before_fork() {
  const int saved_errno = errno;
  sigset_t all, signals;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &signals);
  int cancel_state = 0;  // fork() is no cancellation point, but close() and poll() are
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
  opening.lock();
  program_signals = signals;
  program_cancel_state = cancel_state;
  begin();
  errno = saved_errno;
}

template <void end_on_this_side()>
void after_fork() {
  const int saved_errno = errno;
  end_on_this_side();
  const sigset_t signals = program_signals;
  const int cancel_state = program_cancel_state;
  opening.unlock();
  pthread_setcancelstate(cancel_state, nullptr);
  pthread_sigmask(SIG_SETMASK, &signals, nullptr);
  errno = saved_errno;
}

pid_t fork_unlocked(pid_t (*fork)()) {
  const bool threaded = __libc_single_threaded == 0;
  const pid_t pid = fork();
  if (pid == 0) {
    std::construct_at(&opening);  // its holder, if any, is not in this process
    adopt_arenas(threaded);
  }
  return pid;
}

// The holder may be in fork(), waiting for a lock of glibc's that this thread had when its signal
// came. Only giving up ends that.
pid_t fork_locked(pid_t (*fork)()) {
  timespec deadline = {};
  clock_gettime(CLOCK_MONOTONIC, &deadline);
  deadline.tv_sec += kLockSeconds;
  if (pthread_mutex_clocklock(opening.native_handle(), CLOCK_MONOTONIC, &deadline) != 0) {
    os::log(
        "_Fork refused: another thread has been forking or opening an arena for %ld s, and may be "
        "waiting for this one. Try again, outside any signal handler.",
        kLockSeconds);
    errno = EAGAIN;
    return -1;
  }
  const std::lock_guard lock(opening, std::adopt_lock);
  begin();
  const pid_t pid = fork();
  const int code = errno;
  pid == 0 ? end_in_child() : end_in_parent();
  errno = code;
  return pid;
}

}  // namespace

pid_t fork_without_handlers(pid_t (*fork)()) {
  const Undisturbed undisturbed;
  const int saved_errno = errno;
  ++unlocked_forks;
  const bool locks = all_forks_lock;
  if (locks) --unlocked_forks;
  const pid_t pid = locks ? fork_locked(fork) : fork_unlocked(fork);
  if (!locks && pid != 0) --unlocked_forks;
  if (pid >= 0) errno = saved_errno;
  return pid;
}

void lock_all_forks() {
  all_forks_lock = true;
  while (unlocked_forks != 0) usleep(100);
}

void guard_forks() {
  // Not a guarded static: the registration comes back here where it is interposed.
  static constinit std::atomic<bool> registered;
  if (!registered.exchange(true)) {
    __register_atfork(before_fork, after_fork<end_in_parent>, after_fork<end_in_child>, nullptr);
  }
}

}  // namespace hugeslab::process
