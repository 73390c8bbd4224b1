// A child of vfork runs on its parent thread's memory, rseq area included, but the kernel neither
// updates that area nor aborts sections for it. If it calls malloc, as older JVMs do, it would
// race with other threads for a front. So the thread is unregistered while the child runs, and
// the child's calls go straight to the runs.
#pragma once

#include <atomic>

namespace hugeslab::fork {

// Around the life of such a child. The first returns whether the thread was registered, which the
// second needs to know. Both leave errno alone.
bool begin_sharing();
void end_sharing(bool register_again);

// Whether any thread is between the two.
bool is_memory_shared();

// Whether a child that is no thread, and so can't be held still, may be living in this memory.
extern constinit std::atomic<bool> has_lodger;

void forget_sharing();  // in the child of a fork

}  // namespace hugeslab::fork
