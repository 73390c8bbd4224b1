#include "fork/handlers.hpp"

#include <pthread.h>
#include <sys/single_threaded.h>
#include <sys/wait.h>

#include <bit>

#include "fork/attempt.hpp"
#include "fork/turn.hpp"
#include "os/log.hpp"
#include "process/membership.hpp"
#include "process/publish.hpp"
#include "threads/sharing.hpp"

// pthread_atfork() passes its caller's object, whose handlers end with that object's destructors.
// Those of other objects run later, and may fork.
extern "C" int __register_atfork(void (*prepare)(), void (*parent)(), void (*child)(),
                                 void* object);

namespace hugeslab::fork {
namespace {

using State = Attempt::State;

// How long a fork without handlers waits for its turn. It may be in a signal handler, and the
// holder may be waiting for a lock of glibc's that this thread has. Only giving up ends that.
constexpr std::chrono::seconds kPatience(2);

// One call of a wrapper, as it and the handlers tell each other.
struct Call {
  Attempt::Terms terms;
  State outcome = State::kForked;
};
[[gnu::tls_model("initial-exec")]] constinit thread_local Call* wrapped_call = nullptr;

pid_t fail(int code) {
  errno = code;
  return -1;
}

// Nothing if the turn did not come.
std::optional<State> begin(const Attempt::Terms& terms, std::chrono::microseconds patience) {
  if (begin_kernel_fork()) return State::kReady;
  const int saved_errno = errno;
  if (!take_turn(patience)) return std::nullopt;
  const State state = Attempt::begin(terms);
  errno = saved_errno;
  return state;
}

State end_in_parent() {
  if (!Attempt::is_under_way()) {
    end_kernel_fork();
    return State::kForked;
  }
  const int saved_errno = errno;
  const State state = Attempt::end(false);
  end_turn();
  errno = saved_errno;
  return state;
}

// In every child that has memory of its own.
void after_fork_in_child() {
  const int saved_errno = errno;
  const bool has_turn = Attempt::is_under_way();
  if (has_turn) Attempt::end(true);
  for (Arena* arena : arenas()) {
    // With one thread, whatever is under way is this thread's own, and goes on after its signal.
    if (__libc_single_threaded == 0 && !arena->is_shared()) arena->heap.recover_after_fork();
    if (!arena->is_hugetlb()) arena->is_child = true;
    arena->fork_copies = 0;
    arena->refused_forks = 0;
    arena->longest_fork_pause_ns = 0;
  }
  // Only now, since it calls malloc.
  for (Arena* arena : arenas()) {
    if (arena->is_shared()) arena->membership->rejoin();
  }
  if (!arenas().empty()) process::publish();
  forget_parent();
  threads::forget_sharing();
  if (has_turn) end_turn();
  errno = saved_errno;
}

void before_fork() {
  Attempt::Terms terms = wrapped_call != nullptr ? wrapped_call->terms : Attempt::Terms{};
  terms.locks_streams = __libc_single_threaded == 0;
  if (begin(terms, std::chrono::microseconds::max()) != State::kRefused) return;
  // glibc may yet wait for another thread. A child needs its trap to get as far as exiting.
  if (!Attempt::is_trapped()) {
    sigset_t signals = program_signals();
    sigdelset(&signals, SIGSEGV);
    pthread_sigmask(SIG_SETMASK, &signals, nullptr);
  }
}

void after_fork_in_parent() {
  const bool has_child = Attempt::is_under_way() && !Attempt::is_trapped();
  const State state = end_in_parent();
  if (wrapped_call != nullptr) {
    wrapped_call->outcome = state;
  } else if (has_child && state != State::kForked) {
    os::log("the child of this fork has died at once. Call fork(), which hugeslab can make fail.");
  }
}

// Repeats a fork for as long as it is void.
template <class Fork>
pid_t until_valid(Call call, Fork fork) {
  for (;; ++call.terms.void_so_far) {
    const pid_t pid = fork(call);
    if (pid <= 0 || call.outcome == State::kForked) return pid;
    TEMP_FAILURE_RETRY(syscall(SYS_wait4, pid, nullptr, __WALL, nullptr));
    if (call.outcome == State::kRefused) return fail(ENOMEM);
  }
}

template <class Fork>
pid_t between_handlers(long clone_flags, Fork fork) {
  return until_valid({{.clone_flags = clone_flags}}, [&](Call& call) {
    const std::optional<State> state = begin(call.terms, kPatience);
    if (!state) {
      os::log(
          "%s refused: another fork has been under way for %ld s, and may be waiting for this "
          "thread. Try again, outside any signal handler.",
          clone_flags == 0 ? "_Fork" : "clone", kPatience.count());
      count_refusal();
      return fail(EAGAIN);
    }
    const pid_t pid = state == State::kRefused ? fail(ENOMEM) : fork();
    if (pid == 0) after_fork_in_child();
    if (pid != 0) call.outcome = end_in_parent();
    return pid;
  });
}

// The kernel would act on these before the child has a heap. Either of the last two arguments may
// be the thread id's address.
const char* obstacle_to(const os::ForkCall& call) {
  const auto& [flags, stack, parent_tid, fourth, fifth] = call.arguments;
  if ((flags & CLONE_SETTLS) != 0) return "has thread-local storage of its own";
  const auto is_in_heap = [](long address) {
    return process::pool_arena_of(std::bit_cast<void*>(address)) != nullptr;
  };
  return (flags & CLONE_CHILD_SETTID) != 0 && (is_in_heap(fourth) || is_in_heap(fifth))
             ? "has its thread id stored in the heap"
             : nullptr;
}

}  // namespace

pid_t fork_with_handlers(pid_t (*fork)()) {
  if (is_doomed_to_crash()) return fail(ENOMEM);
  return until_valid({}, [&](Call& call) {
    Call* const outer = std::exchange(wrapped_call, &call);  // an atfork handler may fork
    const pid_t pid = fork();
    wrapped_call = outer;
    return pid;
  });
}

pid_t fork_without_handlers(pid_t (*fork)()) { return between_handlers(0, fork); }

pid_t fork_without_handlers(const os::ForkCall& call) {
  if (const char* const obstacle = obstacle_to(call)) {
    os::log(
        "clone refused: a child that %s can't be given a copy of the arena. Use fork, or backing "
        "= \"thp\".",
        obstacle);
    count_refusal();
    return fail(ENOMEM);
  }
  return between_handlers(call.arguments[0], [&] {
    const pid_t pid = call();
    return pid < 0 ? fail(-pid) : pid;
  });
}

bool begin_bare_fork() {
  if (!begin_kernel_fork()) return false;
  if (std::ranges::none_of(arenas(), &Arena::is_shared)) return true;
  end_kernel_fork();
  return false;
}

void end_bare_fork(bool in_child) {
  if (!in_child) return end_kernel_fork();
  forget_parent();
  threads::forget_sharing();
}

void register_handlers() {
  // Not a guarded static: the registration comes back here where it is interposed.
  static constinit std::atomic<bool> registered;
  if (!registered.exchange(true)) {
    __register_atfork(before_fork, after_fork_in_parent, after_fork_in_child, nullptr);
  }
}

}  // namespace hugeslab::fork
