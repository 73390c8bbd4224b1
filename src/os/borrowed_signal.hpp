// A signal whose handler is ours for the length of a fork. Dispositions are shared, so the signals
// of other threads come to that handler too, and it passes them on.
#pragma once

#include <pthread.h>

#include <csignal>

namespace hugeslab::os {

class BorrowedSignal {
 public:
  using Handler = void (*)(int, siginfo_t*, void*);

  constexpr BorrowedSignal(int number, Handler handler) : number_(number), handler_(handler) {}

  // `adjust` gets the program's action with our handler in it, and may change its mask and flags.
  template <class Adjust>
  bool borrow(Adjust adjust) {
    // Read first: another thread may enter the handler as soon as it is set.
    struct sigaction action = {};
    if (sigaction(number_, nullptr, &action) != 0) return false;
    if (action.sa_sigaction != handler_) programs_ = action;
    action.sa_sigaction = handler_;
    action.sa_flags = (action.sa_flags & ~SA_RESETHAND) | SA_SIGINFO;
    adjust(action);
    return sigaction(number_, &action, nullptr) == 0;
  }

  void unblock() const {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, number_);
    pthread_sigmask(SIG_UNBLOCK, &set, nullptr);
  }

  void pass_on(siginfo_t* info, void* context) const {
    if (programs_.sa_handler == SIG_DFL) {
      sigaction(number_, &programs_, nullptr);
      raise(number_);
    } else if (programs_.sa_handler != SIG_IGN) {
      programs_.sa_sigaction(number_, info, context);
    }
  }

  void give_back() {
    struct sigaction latest = {};
    if (sigaction(number_, nullptr, &latest) != 0 || latest.sa_sigaction == handler_) {
      sigaction(number_, &programs_, &latest);
      if (latest.sa_sigaction == handler_) return;
      sigaction(number_, &latest, nullptr);
    }
    may_be_chained_ = true;
  }

  // Whether the program has set a handler while this was borrowed. That one may call ours.
  bool may_be_chained() const { return may_be_chained_; }

 private:
  int number_;
  Handler handler_;
  struct sigaction programs_ = {};
  bool may_be_chained_ = false;
};

}  // namespace hugeslab::os
