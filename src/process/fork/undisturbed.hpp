// Holds off signals and cancellation while a thread has `opening`.
#pragma once

#include <pthread.h>

#include <csignal>

namespace hugeslab::process {

// A cancellation can't unwind through the C API, and a handler that forks would wait for `opening`.
class Undisturbed {
 public:
  Undisturbed() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &signals_);
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state_);
  }
  Undisturbed(const Undisturbed&) = delete;
  ~Undisturbed() {
    pthread_setcancelstate(cancel_state_, nullptr);
    pthread_sigmask(SIG_SETMASK, &signals_, nullptr);
  }

 private:
  sigset_t signals_ = {};
  int cancel_state_ = 0;
};

}  // namespace hugeslab::process
