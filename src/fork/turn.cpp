#include "fork/turn.hpp"

#include <pthread.h>
#include <sys/single_threaded.h>

#include "os/borrowed_signal.hpp"
#include "os/clock.hpp"
#include "os/signals.hpp"
#include "process/arenas.hpp"

namespace hugeslab::fork {
namespace {

using std::chrono::microseconds;
using std::chrono::steady_clock;

// A kernel's fork counts itself and then reads the holder, and the turn's taker sets the holder and
// then reads the count, so one sees the other. The count is too low in a child that a signal
// handler has forked in the middle of a fork.
std::atomic<pthread_t> holder;
std::atomic<int> kernel_forks;

// The holder's, from when no handler of the program's can run on it until one can again. Just
// outside that time a handler of SIGCHLD may fork, and then has a turn within this one.
struct Held {
  sigset_t signals;
  int cancel_state;
  bool is_inner;
  bool has_borrowed;
};
Held held;
std::atomic<bool> is_in_use;

bool is_free(pthread_t taker) {
  return taker == pthread_t{} || (taker == pthread_self() && !is_in_use);
}

void on_sigchld(int, siginfo_t* info, void* context);
constinit os::BorrowedSignal sigchld(SIGCHLD, on_sigchld);
siginfo_t put_off;  // the latest, as a pending one stands for all

void on_sigchld(int, siginfo_t* info, void* context) {
  if (holder != pthread_self()) return sigchld.pass_on(info, context);
  put_off = *info;
}

// The handler's frame must not lie in the heap, nor on that of a handler which has left its stack.
bool borrow_sigchld() {
  const auto action = os::SignalAction::of(SIGCHLD);
  if (!action.has_handler() || (action.flags & SA_RESETHAND) != 0 || sigchld.may_be_chained())
    return false;
  if (stack_t stack;
      (action.flags & SA_ONSTACK) != 0 && sigaltstack(nullptr, &stack) == 0 &&
      ((stack.ss_flags & SS_ONSTACK) != 0 || process::pool_arena_of(stack.ss_sp) != nullptr)) {
    return false;
  }
  return sigchld.borrow([](struct sigaction&) {});
}

// No new ones begin meanwhile. False after 10 ms, so that the caller can take its signals.
bool kernel_forks_end() {
  for (int naps = 0; kernel_forks > 0 && naps < 100; ++naps) os::nap(kNapNs);
  return kernel_forks <= 0;
}

bool try_to_take_turn() {
  pthread_t before = holder;
  if (!is_free(before)) return false;
  const os::SignalMask all = os::all_that_may_be_handled();
  const sigset_t first = os::set_of(all & ~os::mask_of(SIGCHLD));
  sigset_t signals;
  pthread_sigmask(SIG_BLOCK, &first, &signals);
  if (!holder.compare_exchange_strong(before, pthread_self())) {
    pthread_sigmask(SIG_SETMASK, &signals, nullptr);
    return false;
  }
  const bool has_borrowed =
      __libc_single_threaded == 0 && sigismember(&signals, SIGCHLD) == 0 && borrow_sigchld();
  if (!has_borrowed) os::change_mask(SIG_BLOCK, all & os::mask_of(SIGCHLD));
  is_in_use = true;
  held = {signals, 0, before != pthread_t{}, has_borrowed};
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &held.cancel_state);
  if (kernel_forks_end()) return true;
  end_turn();
  return false;
}

}  // namespace

bool begin_kernel_fork() {
  for (; !process::has_pool_pages(); os::nap(kNapNs)) {
    ++kernel_forks;
    if (is_free(holder) && !process::has_pool_pages()) return true;
    --kernel_forks;
  }
  return false;
}

void end_kernel_fork() { --kernel_forks; }

bool take_turn(microseconds patience) {
  const auto start = steady_clock::now();
  while (!try_to_take_turn()) {
    if (duration_cast<microseconds>(steady_clock::now() - start) > patience) return false;
    os::nap(kNapNs);
  }
  return true;
}

void end_turn() {
  const Held was = held;
  is_in_use = false;
  if (was.has_borrowed) sigchld.give_back();
  std::atomic_signal_fence(std::memory_order_seq_cst);
  const siginfo_t child = std::exchange(put_off, {});
  if (!was.is_inner) holder = pthread_t{};
  pthread_setcancelstate(was.cancel_state, nullptr);
  pthread_sigmask(SIG_SETMASK, &was.signals, nullptr);
  if (child.si_signo != 0) syscall(SYS_rt_tgsigqueueinfo, getpid(), gettid(), SIGCHLD, &child);
}

const sigset_t& program_signals() { return held.signals; }

void wait_with_program_signals(void (*wait)()) {
  sigset_t blocked;
  pthread_sigmask(SIG_SETMASK, &held.signals, &blocked);
  wait();
  pthread_sigmask(SIG_SETMASK, &blocked, nullptr);
}

void forget_parent() {
  kernel_forks = 0;
  put_off.si_signo = 0;
  if (holder == pthread_t{} || holder == pthread_self()) return;
  if (os::SignalAction::of(SIGCHLD).handler == on_sigchld) sigchld.give_back();
  holder = pthread_t{};
  is_in_use = false;
}

}  // namespace hugeslab::fork
