#include "os/fork_trap.hpp"

#include <pthread.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <utility>

#include "os/arch.hpp"
#include "os/borrowed_signal.hpp"
#include "os/log.hpp"
#include "os/own_call.hpp"
#include "os/signals.hpp"
#include "os/units.hpp"

namespace hugeslab::os {

pid_t ForkCall::operator()(int* pidfd) const {
  // The pidfd goes where the parent's copy of the thread id would, which fork() does not ask for.
  const auto& [flags, stack, parent_tid, fourth, fifth] = arguments;
  const long pid = pidfd == nullptr
                       ? own_call(SYS_clone, flags, stack, parent_tid, fourth, fifth)
                       : own_call(SYS_clone, flags | CLONE_PIDFD, stack, pidfd, fourth, fifth);
  return static_cast<pid_t>(pid < 0 ? -errno : pid);
}

#ifdef HUGESLAB_USER_DISPATCH

namespace {

constexpr int kUserDispatch = 2;  // SYS_USER_DISPATCH, which glibc's headers lack
constexpr size_t kKernelMaskBytes =
    sizeof(SignalMask);  // all that a signal frame has of a sigset_t

// The kernel reads this at each system call of the trapped thread.
volatile char selector = SYSCALL_DISPATCH_FILTER_ALLOW;
std::atomic<pthread_t> trapped_thread;

void on_sigsys(int, siginfo_t* info, void* context);
constinit BorrowedSignal sigsys(SIGSYS, on_sigsys);

ForkHook fork_hook;
sigset_t waiting_mask, hook_mask;
ForkCall caught;
pid_t outcome;

// The thread's own stack may be a block of the heap, as a coroutine's is. Its frames, the signal's
// among them, then lie still while the hook runs, and reach the child like any other block.
// It is made only once, since glibc gives each context a shadow stack for good.
pid_t run_hook_on_own_stack() {
  alignas(16) static char stack[128 * KiB];
  static ucontext_t there, back;
  if (there.uc_stack.ss_sp == nullptr) {
    getcontext(&there);
    there.uc_stack = {.ss_sp = stack, .ss_flags = 0, .ss_size = sizeof stack};
    const auto serve = +[] {
      for (;; swapcontext(&there, &back)) outcome = fork_hook(caught);
    };
    makecontext(&there, serve, 0);
  }
  there.uc_sigmask = hook_mask;
  swapcontext(&back, &there);
  return outcome;
}

// A call that comes before the fork: a wait for one of glibc's locks, the signal mask that newer
// versions set, or anything at all from an atfork handler that runs after ours.
long pass_through(long number, const std::array<long, 6>& argument, sigset_t& mask_on_return) {
  if (number == SYS_clone || number == SYS_clone3 || number == SYS_vfork) {
    log("an atfork handler that was registered before hugeslab's can't start a thread or a "
        "program. Preload libhugeslab.so, or link with it.");
    return -EAGAIN;
  }
  const bool masks = number == SYS_rt_sigprocmask;
  if (masks) syscall(number, SIG_SETMASK, &mask_on_return, nullptr, kKernelMaskBytes);
  // The lock's holder may have been stopped by a collector, which now waits for this thread.
  const bool waits = number == SYS_futex;
  sigset_t in_handler;
  if (waits) syscall(SYS_rt_sigprocmask, SIG_SETMASK, &waiting_mask, &in_handler, kKernelMaskBytes);
  long result =
      syscall(number, argument[0], argument[1], argument[2], argument[3], argument[4], argument[5]);
  if (result == -1) result = -errno;
  if (waits) syscall(SYS_rt_sigprocmask, SIG_SETMASK, &in_handler, nullptr, kKernelMaskBytes);
  if (masks) {
    syscall(number, SIG_BLOCK, nullptr, &mask_on_return, kKernelMaskBytes);
    sigdelset(&mask_on_return, SIGSYS);  // a trap with this blocked would be fatal
  }
  return result;
}

void on_sigsys(int, siginfo_t* info, void* context) {
  if (info->si_code != kUserDispatch || trapped_thread != pthread_self()) {
    return sigsys.pass_on(info, context);  // from a seccomp filter
  }
  selector = SYSCALL_DISPATCH_FILTER_ALLOW;
  const int saved_errno = errno;
  const arch::TrappedCall call = {*static_cast<ucontext_t*>(context)};
  const auto argument = call.arguments();

  if (info->si_syscall == SYS_clone && (argument[0] & CLONE_VM) == 0) {
    clear_fork_trap();
    caught = {{argument[0], argument[1], argument[2], argument[3], argument[4]}};
    call.set_result(run_hook_on_own_stack());
  } else {
    call.set_result(pass_through(info->si_syscall, argument, call.context.uc_sigmask));
    selector = SYSCALL_DISPATCH_FILTER_BLOCK;
  }
  errno = saved_errno;
}

}  // namespace

// Valgrind would pass the request on to the kernel, which would then trap Valgrind's own calls.
bool can_trap_forks() {
  return !arch::is_under_valgrind() &&
         prctl(PR_SET_SYSCALL_USER_DISPATCH, PR_SYS_DISPATCH_OFF, 0L, 0L, 0L) == 0;
}

bool set_fork_trap(ForkHook hook, const sigset_t& when_waiting) {
  if (!can_trap_forks()) return false;
  const SignalMask put_off = ~change_mask(SIG_BLOCK, 0) & mask_of(SIGCHLD);
  hook_mask = set_of((all_that_may_be_handled() & ~put_off) | mask_of(SIGSYS));
  const auto alone = [](struct sigaction& action) {
    action.sa_flags = SA_SIGINFO;
    action.sa_mask = hook_mask;
  };
  if (!sigsys.borrow(alone)) return false;
  // The return from the handler is the one call that is never trapped.
  struct sigaction action = {};
  sigaction(SIGSYS, nullptr, &action);
  const auto exempt = arch::TrappedCall::signal_return(action);
  if (prctl(PR_SET_SYSCALL_USER_DISPATCH, PR_SYS_DISPATCH_ON, exempt.data(), exempt.size(),
            &selector) != 0) {
    sigsys.give_back();
    return false;
  }
  sigsys.unblock();

  fork_hook = hook;
  waiting_mask = when_waiting;
  trapped_thread = pthread_self();
  selector = SYSCALL_DISPATCH_FILTER_BLOCK;
  return true;
}

void clear_fork_trap() {
  if (trapped_thread.exchange({}) == pthread_t{}) return;
  selector = SYSCALL_DISPATCH_FILTER_ALLOW;
  prctl(PR_SET_SYSCALL_USER_DISPATCH, PR_SYS_DISPATCH_OFF, 0L, 0L, 0L);
  sigsys.give_back();
}

#else

bool can_trap_forks() { return false; }
bool set_fork_trap(ForkHook, const sigset_t&) { return false; }
void clear_fork_trap() {}

#endif

namespace {

void on_sigsegv(int, siginfo_t* info, void* context);
constinit BorrowedSignal sigsegv(SIGSEGV, on_sigsegv);

std::atomic<pthread_t> forking_thread;
bool (*is_parents_only)(const void*);
void (*child_hook)();
stack_t signal_stack;

// The fault tells the child from the parent. Their pids may be equal, in two namespaces.
void on_sigsegv(int, siginfo_t* info, void* context) {
  if (forking_thread != pthread_self() || child_hook == nullptr || info->si_code != SEGV_MAPERR ||
      !is_parents_only(info->si_addr)) {
    return sigsegv.pass_on(info, context);
  }
  const int saved_errno = errno;
  std::exchange(child_hook, nullptr)();
  errno = saved_errno;
}

}  // namespace

void set_child_trap(bool (*is_parents)(const void*), void (*hook)()) {
  is_parents_only = is_parents;
  child_hook = hook;
  forking_thread = pthread_self();
  // The stack for signals may be a block of the heap.
  const stack_t none = {.ss_sp = nullptr, .ss_flags = SS_DISABLE, .ss_size = 0};
  if (sigaltstack(&none, &signal_stack) != 0) signal_stack = none;
  sigsegv.borrow([](struct sigaction&) {});
  sigsegv.unblock();
}

bool clear_child_trap() {
  forking_thread = pthread_t{};
  sigsegv.give_back();
  if ((signal_stack.ss_flags & SS_DISABLE) == 0) sigaltstack(&signal_stack, nullptr);
  return child_hook != nullptr;
}

}  // namespace hugeslab::os
