// Who may fork or open an arena, and when.
//
// Without pool pages a fork is the kernel's alone. Any number of those may be under way, and they
// leave signals as they are. A fork on pool pages, or the opening of an arena, takes the turn,
// which excludes all the others.
//
// The turn's holder has its signals blocked, since a handler that forked would wait for its own
// thread. But no thread may wait for another with signals blocked: a collector may have stopped
// that other one, and be waiting for this one to stop too.
//
// SIGCHLD is put off instead. The kernel aims it at the thread that made the child, and if that one
// had it blocked, would end another thread's sleep with it.
#pragma once

#include <chrono>
#include <csignal>

namespace hugeslab::fork {

// Between two looks at what another thread is doing.
inline constexpr int64_t kNapNs = 100'000;

// False if the process has pool pages. Waits while an arena is being opened.
bool begin_kernel_fork();
void end_kernel_fork();

// False if it did not come in that time. Also holds off cancellation, which can't unwind through
// fork() or the C API.
bool take_turn(std::chrono::microseconds patience = std::chrono::microseconds::max());
void end_turn();
// The mask that the holder had before.
const sigset_t& program_signals();

// For its holder, which must wait for another thread.
void wait_with_program_signals(void (*wait)());

// In the child of any fork. Another thread may have counted itself, or taken the turn, just then.
void forget_parent();

class Turn {
 public:
  Turn() { take_turn(); }
  Turn(const Turn&) = delete;
  ~Turn() { end_turn(); }
};

}  // namespace hugeslab::fork
