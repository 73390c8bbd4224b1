// fork(), for arenas that the kernel can't copy on write. docs/fork.md describes the methods.
//
//   before_fork ─► glibc takes its locks ─► at_clone ─► glibc resets them ─► after_fork
//   (a Copy of each arena is set up)        (it is filled, and put in place in the child)
#pragma once

#include <mutex>

namespace hugeslab::process {

// Held to open an arena at run time, and across each fork. A signal handler that forks would wait
// for its own thread, so block signals first.
extern constinit std::mutex opening;

// Makes fork() safe for every open arena. Called each time one is opened.
void guard_forks();

// The atfork handlers, for forks that run none.
void before_fork();
void after_fork_in_parent();
void after_fork_in_child();

}  // namespace hugeslab::process
