// fork(), for arenas that the kernel can't copy on write. docs/fork.md describes the methods.
//
//   before_fork ─► glibc takes its locks ─► at_clone ─► glibc resets them ─► after_fork
//   (a Copy of each arena is set up)        (it is filled, and put in place in the child)
#pragma once

#include <sys/types.h>

#include <mutex>

namespace hugeslab::process {

// Held to open an arena at run time, and across each fork. A signal handler that forks would wait
// for its own thread, so block signals first.
extern constinit std::mutex opening;

// Makes fork() safe for every open arena. Called each time one is opened.
void guard_forks();

// Before an arena on the kernel's huge pages is opened, so that _Fork waits for `opening` too.
void lock_all_forks();

// Does the work of the atfork handlers around `fork`, which runs none. Async-signal-safe.
pid_t fork_without_handlers(pid_t (*fork)());

// Before a PTHREAD_PRIO_INHERIT mutex is made here. The kernel can't wait for a withheld page on
// behalf of one, and glibc aborts on the EFAULT, so its arena is never handed over again.
void note_priority_mutex(const void* address);

}  // namespace hugeslab::process
