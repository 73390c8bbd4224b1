// Children that run on this process's memory without being its threads.
//
// A child of vfork has its parent thread's rseq area too, but the kernel neither updates that area
// nor aborts sections for it. If it calls malloc, as older JVMs do, it would race with other
// threads for a front. So the thread is unregistered while the child runs, and the child's calls go
// straight to the runs.
#pragma once

#include <sys/types.h>

#include <atomic>

namespace hugeslab::threads {

// Around the life of such a child. The first returns whether the thread was registered, which the
// second needs to know. Both leave errno alone.
bool begin_sharing();
void end_sharing(bool register_again);

// Whether any thread is between the two.
bool is_memory_shared();

// A *lodger* is a child of clone that its parent does not wait for. It can't be held still.
//
// This gives a word for one that is to come, or null if there are too many. The word is negative
// until the caller stores the pid, and the lodger has left once it is zero or that pid has ended.
std::atomic<pid_t>* admit_lodger();
bool has_lodger();

inline constexpr char kLodgerInTheWay[] =
    "a child of clone shares this process's memory, and can't be held still. Make it a thread, or "
    "let it end first.";

void forget_sharing();  // in the child of a fork

}  // namespace hugeslab::threads
