// Catches the system call in the middle of glibc's fork(), by Syscall User Dispatch.
//
// Atfork handlers are too far from that call: glibc writes to the heap between them and it, in both
// processes, and they can't make it fail. Where Linux can't catch it, as on arm64, the next best
// thing is to catch the child's first touch of the heap that it lacks.
#pragma once

#include <sys/types.h>

#include <csignal>

namespace hugeslab::os {

// The call that was caught.
struct ForkCall {
  // Makes it. Returns the pid, 0 in the child, or -errno. The parent gets a pidfd if it asks.
  pid_t operator()(int* pidfd = nullptr) const;

  long arguments[5];
};

// Stands in for the call and returns as it does. Runs on a stack of its own, with signals blocked.
using ForkHook = pid_t (*)(const ForkCall& call);

// Sends this thread's next fork to `hook`. False where the kernel can't.
// One thread at a time, and it must have blocked its signals, though it may leave SIGCHLD to a
// handler that makes no system call. This unblocks SIGSYS. While it waits for a lock on the way to
// the fork, it has the mask `when_waiting`.
bool set_fork_trap(ForkHook hook, const sigset_t& when_waiting);

// Whether that would work.
bool can_trap_forks();

// Needed only if no fork came.
void clear_fork_trap();

// Has the child of this thread's next fork call `hook` at its first touch of memory that only the
// parent has, and then try again. As above, one thread at a time with its signals blocked; this
// unblocks SIGSEGV.
void set_child_trap(bool (*is_parents)(const void* address), void (*hook)());

// In both processes. True if the hook has not been called.
bool clear_child_trap();

}  // namespace hugeslab::os
