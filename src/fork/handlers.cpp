#include "fork/handlers.hpp"

#include <pthread.h>
#include <sys/single_threaded.h>
#include <sys/syscall.h>
#include <sysexits.h>

#include "fork/attempt.hpp"
#include "fork/turn.hpp"
#include "os/arch.hpp"
#include "os/log.hpp"
#include "process/publish.hpp"

// pthread_atfork() passes its caller's object, whose handlers end with that object's destructors.
// Those of other objects run later, and may fork.
extern "C" int __register_atfork(void (*prepare)(), void (*parent)(), void (*child)(),
                                 void* object);

// The lock on glibc's list of streams, which is recursive.
extern "C" void _IO_list_lock();
extern "C" void _IO_list_unlock();
extern "C" void _IO_list_resetlock();

namespace hugeslab::fork {
namespace {

// How long a fork without handlers waits for its turn. It may be in a signal handler, and the
// holder may be waiting for a lock of glibc's that this thread has. Only giving up ends that.
constexpr std::chrono::seconds kPatience(2);

std::atomic<bool> had_threads;

// The rest belongs to the turn's holder. No destructor: another thread may exit during a fork.
alignas(Attempt) std::byte storage[sizeof(Attempt)];
Attempt* attempt;  // null in a kernel's fork
bool refused;
bool trapped;
bool streams_locked;

// Set while this thread is in fork_or_fail(), which wants to hear of a refusal.
[[gnu::tls_model("initial-exec")]] constinit thread_local bool* child_is_doomed = nullptr;

pid_t at_clone(const os::ForkCall& call) {
  const pid_t pid = refused ? -ENOMEM : attempt->fork(call);
  refused = pid == -ENOMEM;
  return pid;
}

void set_up_child_without_trap() {
  if (refused) _exit(EX_OSERR);
  attempt->set_up_child();
}

bool is_on_pool_pages(const void* address) { return process::pool_arena_of(address) != nullptr; }

// The copy is made before the clone, and the child installs it when it first needs it.
void go_on_without_trap(int code) {
  const bool on_heap = is_on_pool_pages(__builtin_frame_address(0));
  if (!refused && (on_heap || attempt->hands_over())) {
    os::log(
        "fork refused: %s needs Syscall User Dispatch (%s). Use posix_spawn or backing = "
        "\"thp\"%s.",
        on_heap ? "a stack in the heap" : "an exact copy beside threads", std::strerror(code),
        os::arch::kHasUserDispatch ? ", or allow prctl" : "");
    refused = true;
  }
  os::set_child_trap(is_on_pool_pages, set_up_child_without_trap);
}

// glibc's fork() goes on to the clone whatever a handler does.
void doom_child() {
  if (child_is_doomed != nullptr) {
    *child_is_doomed = true;
  } else {
    os::log(
        "the child of this fork will die at once: without Syscall User Dispatch, the fork "
        "can't be made to fail.");
  }
  if (!had_threads) return;
  // glibc may yet wait for another thread. The child needs its trap to get as far as exiting.
  sigset_t signals = program_signals();
  sigdelset(&signals, SIGSEGV);
  pthread_sigmask(SIG_SETMASK, &signals, nullptr);
}

// glibc takes this lock later, and its child walks the list. So every stream on it must be in the
// copy.
void lock_streams() {
  sigset_t blocked;
  pthread_sigmask(SIG_SETMASK, &program_signals(), &blocked);
  _IO_list_lock();
  pthread_sigmask(SIG_SETMASK, &blocked, nullptr);
  streams_locked = true;
}

void begin_attempt(long clone_flags) {
  attempt = new (storage) Attempt;
  refused = false;
  try {
    attempt->prepare(clone_flags);
  } catch (const std::exception& error) {
    os::log("fork refused: %s", error.what());
    refused = true;
  }
  trapped = os::set_fork_trap(at_clone, program_signals());
  if (!trapped) go_on_without_trap(errno);
}

void end_attempt() {
  os::clear_fork_trap();
  std::destroy_at(std::exchange(attempt, nullptr));
  end_turn();
}

// False if the turn did not come.
bool begin(long clone_flags, std::chrono::microseconds patience) {
  const int saved_errno = errno;
  had_threads = __libc_single_threaded == 0;
  if (begin_kernel_fork()) return true;
  if (!take_turn(patience)) return false;
  begin_attempt(clone_flags);
  errno = saved_errno;
  return true;
}

bool is_without_trap() { return attempt != nullptr && !trapped; }

void before_fork() {
  begin(0, std::chrono::microseconds::max());
  if (!is_without_trap()) return;
  if (refused) return doom_child();
  if (had_threads) lock_streams();
  attempt->fill_copies();
}

void after_fork_in_parent() {
  if (attempt == nullptr) return end_kernel_fork();
  const int saved_errno = errno;
  if (refused) count_refusal();
  if (!trapped) {
    os::clear_child_trap();
    if (std::exchange(streams_locked, false)) _IO_list_unlock();
    if (!refused) attempt->count_copies();
  }
  end_attempt();
  errno = saved_errno;
}

void after_fork_in_child() {
  const int saved_errno = errno;
  if (is_without_trap()) {
    if (os::clear_child_trap()) set_up_child_without_trap();
    if (std::exchange(streams_locked, false)) _IO_list_resetlock();
  }
  for (Arena* arena : arenas()) {
    // With one thread, whatever is under way is this thread's own, and goes on after its signal.
    if (had_threads) arena->heap.recover_after_fork();
    if (!arena->is_hugetlb()) arena->is_child = true;
    arena->fork_copies = 0;
    arena->refused_forks = 0;
  }
  if (!arenas().empty()) process::publish();
  forget_other_threads();
  if (attempt != nullptr) end_attempt();
  errno = saved_errno;
}

// Ends a refused attempt that has made no child.
pid_t fail() {
  after_fork_in_parent();
  errno = ENOMEM;
  return -1;
}

template <class Fork>
pid_t between_handlers(long clone_flags, Fork fork) {
  if (!begin(clone_flags, kPatience)) {
    os::log(
        "%s refused: another fork has been under way for %ld s, and may be waiting for this "
        "thread. "
        "Try again, outside any signal handler.",
        clone_flags == 0 ? "_Fork" : "clone", kPatience.count());
    count_refusal();
    errno = EAGAIN;
    return -1;
  }
  if (is_without_trap()) {
    if (refused) return fail();
    attempt->fill_copies();
  }
  const pid_t pid = fork();
  pid == 0 ? after_fork_in_child() : after_fork_in_parent();
  return pid;
}

}  // namespace

pid_t fork_without_handlers(pid_t (*fork)()) { return between_handlers(0, fork); }

pid_t fork_without_handlers(const os::ForkCall& call) {
  return between_handlers(call.arguments[0], [&] {
    const pid_t pid = call();
    if (pid < 0) errno = -pid;
    return std::max(pid, -1);
  });
}

pid_t fork_or_fail(pid_t (*fork)()) {
  // A child without its stack or control block would dump core before it could exit.
  if (is_on_pool_pages(__builtin_frame_address(0)) || is_on_pool_pages(&errno)) {
    begin(0, std::chrono::microseconds::max());  // refuses, and says why
    return fail();
  }
  bool doomed = false;
  bool* const outer = std::exchange(child_is_doomed, &doomed);  // an atfork handler may fork
  const pid_t pid = fork();
  child_is_doomed = outer;
  if (!doomed || pid < 0) return pid;
  TEMP_FAILURE_RETRY(syscall(SYS_wait4, pid, nullptr, 0, nullptr));
  errno = ENOMEM;
  return -1;
}

void count_refusal() {
  for (Arena* arena : arenas()) {
    if (arena->is_hugetlb()) arena->refused_forks.add(1);
  }
}

void register_handlers() {
  // Not a guarded static: the registration comes back here where it is interposed.
  static constinit std::atomic<bool> registered;
  if (!registered.exchange(true)) {
    __register_atfork(before_fork, after_fork_in_parent, after_fork_in_child, nullptr);
  }
}

}  // namespace hugeslab::fork
