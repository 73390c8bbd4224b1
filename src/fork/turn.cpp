#include "fork/turn.hpp"

#include <pthread.h>

#include "os/clock.hpp"
#include "os/signals.hpp"
#include "process/arenas.hpp"

namespace hugeslab::fork {
namespace {

using std::chrono::microseconds;
using std::chrono::steady_clock;

// A kernel's fork counts itself and then reads the flag, and the turn's taker sets the flag and
// then reads the count, so one sees the other. The count is too low in a child that a signal
// handler has forked in the middle of a fork.
std::atomic<bool> taken;
std::atomic<int> kernel_forks;

// The holder's.
sigset_t signals_before;
int cancel_state_before;

// No new ones begin meanwhile. False after 10 ms, so that the caller can take its signals.
bool kernel_forks_end() {
  for (int naps = 0; kernel_forks > 0 && naps < 100; ++naps) os::nap(kNapNs);
  return kernel_forks <= 0;
}

bool try_to_take_turn() {
  const sigset_t all = os::set_of(os::all_that_may_be_handled());
  sigset_t signals;
  pthread_sigmask(SIG_BLOCK, &all, &signals);
  if (!taken.exchange(true)) {
    if (kernel_forks_end()) {
      signals_before = signals;
      pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state_before);
      return true;
    }
    taken = false;
  }
  pthread_sigmask(SIG_SETMASK, &signals, nullptr);
  return false;
}

}  // namespace

bool begin_kernel_fork() {
  for (; !process::has_pool_pages(); os::nap(kNapNs)) {
    ++kernel_forks;
    if (!taken && !process::has_pool_pages()) return true;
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
  const sigset_t signals = signals_before;
  const int cancel_state = cancel_state_before;
  taken = false;
  pthread_setcancelstate(cancel_state, nullptr);
  pthread_sigmask(SIG_SETMASK, &signals, nullptr);
}

const sigset_t& program_signals() { return signals_before; }

void wait_with_program_signals(void (*wait)()) {
  sigset_t blocked;
  pthread_sigmask(SIG_SETMASK, &signals_before, &blocked);
  wait();
  pthread_sigmask(SIG_SETMASK, &blocked, nullptr);
}

void forget_other_threads() {
  kernel_forks = 0;
  taken = false;
}

}  // namespace hugeslab::fork
