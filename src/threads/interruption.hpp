// What a hold does to the system call that a thread is in, and how that is undone.
//
// The kernel starts most calls again after a handler. But it ends sleeps, polls and timed waits
// with EINTR, and cuts long writes short. The handler can't repeat those, since its frame lacks the
// call's number or its first argument. So it leaves word, for the wrappers of libc in src/api.
#pragma once

#include <ucontext.h>

#include <atomic>
#include <utility>

#include "os/signals.hpp"

namespace hugeslab::threads {

// glibc's, for setuid(): no program can block it or take it over through libc.
inline constexpr int kHoldSignal = 33;

// What holds, and no signal of the program's, have done to this thread's call.
struct Interruption {
  bool ended = false;  // with EINTR
  long result = 0;     // at the latest hold: a count, if that cut the call short
};

[[gnu::tls_model("initial-exec")]] extern constinit thread_local Interruption interruption;

// Before a call, to forget, and after it.
inline Interruption take_interruption() {
  std::atomic_signal_fence(std::memory_order_seq_cst);
  return std::exchange(interruption, {});
}

// At the end of the hold's handler. A signal of the program's that has come meanwhile does to the
// call what it would have done without the hold, unless it is among `others`.
void note_interruption(ucontext_t& context, os::SignalMask others);

// A thread that unblocks a signal of the process takes it, whichever thread it was meant for. So
// before that, this gives the right one some time for these. False if one is still there.
bool leave_to_others(os::SignalMask signals);

}  // namespace hugeslab::threads
