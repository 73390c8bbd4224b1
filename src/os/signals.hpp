// Signals as the kernel has them. glibc's functions hide the two that it keeps for itself.
#pragma once

#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <cstdint>
#include <cstring>

namespace hugeslab::os {

using SignalMask = uint64_t;

constexpr SignalMask mask_of(int signal) { return SignalMask{1} << (signal - 1); }

inline SignalMask mask_of(const sigset_t& set) {
  SignalMask mask = 0;
  std::memcpy(&mask, &set, sizeof mask);
  return mask;
}

inline sigset_t set_of(SignalMask mask) {
  sigset_t set = {};
  std::memcpy(&set, &mask, sizeof mask);
  return set;
}

// As sigprocmask() does. Returns the mask that this thread had.
inline SignalMask change_mask(int how, SignalMask mask) {
  SignalMask before = 0;
  syscall(SYS_rt_sigprocmask, how, &mask, &before, sizeof mask);
  return before;
}

struct SignalAction {
  static SignalAction of(int signal) {
    SignalAction action;
    syscall(SYS_rt_sigaction, signal, nullptr, &action, sizeof mask);
    return action;
  }
  bool set(int signal) const {
    return syscall(SYS_rt_sigaction, signal, this, nullptr, sizeof mask) == 0;
  }
  bool has_handler() const {
    return reinterpret_cast<uintptr_t>(handler) > reinterpret_cast<uintptr_t>(SIG_IGN);
  }

  void (*handler)(int, siginfo_t*, void*) = nullptr;
  unsigned long flags = 0;
  void (*restorer)() = nullptr;
  SignalMask mask = 0;
};

inline bool is_ignored(int signal) {
  const auto handler = reinterpret_cast<uintptr_t>(SignalAction::of(signal).handler);
  const bool by_default =
      signal == SIGCHLD || signal == SIGCONT || signal == SIGURG || signal == SIGWINCH;
  return handler == reinterpret_cast<uintptr_t>(SIG_IGN) || (by_default && handler == 0);
}

// What to block so that no handler runs. The kernel drops a signal that is ignored, but not if it
// is blocked: then it wakes another thread, whose epoll_wait() fails. And a system call that is
// trapped while SIGSYS is blocked kills the process.
inline SignalMask all_that_may_be_handled() {
  SignalMask mask = 0;
  for (int signal = 1; signal <= 64; ++signal) {
    if (signal != SIGSYS && !is_ignored(signal)) mask |= mask_of(signal);
  }
  return mask;
}

}  // namespace hugeslab::os
