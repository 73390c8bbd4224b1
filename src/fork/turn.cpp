#include "fork/turn.hpp"

#include <linux/futex.h>
#include <pthread.h>
#include <sys/mman.h>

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
std::atomic<int>* child_may_go;  // shared with that child

// No new ones begin meanwhile. False after 10 ms, so that the caller can take its signals.
bool kernel_forks_end() {
  for (int naps = 0; kernel_forks > 0 && naps < 100; ++naps) os::nap(kNapNs);
  return kernel_forks <= 0;
}

bool try_to_take_turn() {
  if (taken) return false;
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
  std::atomic<int>* const may_go = std::exchange(child_may_go, nullptr);
  taken = false;
  pthread_setcancelstate(cancel_state, nullptr);
  pthread_sigmask(SIG_SETMASK, &signals, nullptr);
  if (may_go == nullptr) return;
  *may_go = 1;
  syscall(SYS_futex, may_go, FUTEX_WAKE, 1);
  munmap(may_go, sizeof *may_go);
}

void keep_child_back() {
  if (sigismember(&signals_before, SIGCHLD) || !os::SignalAction::of(SIGCHLD).has_handler()) return;
  void* const page = mmap(nullptr, sizeof *child_may_go, PROT_READ | PROT_WRITE,
                          MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (page != MAP_FAILED) child_may_go = new (page) std::atomic<int>(0);
}

void end_turn_in_child() {
  constexpr timespec kPatience = {.tv_sec = 1, .tv_nsec = 0};  // the parent may have been killed
  if (child_may_go != nullptr) syscall(SYS_futex, child_may_go, FUTEX_WAIT, 0, &kPatience);
  end_turn();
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
