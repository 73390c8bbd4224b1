// What happens around a fork. On pool pages, which docs/fork.md describes, it goes:
//
//   before_fork ─► glibc takes its locks ─► the trap ─► glibc resets them ─► after_fork
//   (a Copy of each arena is set up)        (it is filled, and put in place in the child)
//
// Where the clone can't be trapped, the copy is filled at the end of before_fork.
#pragma once

#include <sys/types.h>

#include "os/fork_trap.hpp"

namespace hugeslab::fork {

// With pthread_atfork(). Only the first call does anything.
void register_handlers();

// These make a fork and return as fork() does. The first is for glibc's, which runs the handlers.
// Without the trap they can't keep it from making a child, so this reaps one that is doomed.
pid_t fork_with_handlers(pid_t (*fork)());
// The others do the handlers' work themselves, and are async-signal-safe.
pid_t fork_without_handlers(pid_t (*fork)());
pid_t fork_without_handlers(const os::ForkCall& call);

// Around a clone that is left to the kernel, so that no arena is opened or moved meanwhile. False
// if the child would need a copy of an arena, or to join one.
bool begin_bare_fork();
void end_bare_fork(bool in_child);

}  // namespace hugeslab::fork
