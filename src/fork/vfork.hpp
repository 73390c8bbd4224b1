// A vfork child runs on its parent thread's memory, rseq area included, but the kernel neither
// updates that area nor aborts sections for it. If it calls malloc, as older JVMs do, it would
// race with other threads for a front. So the thread is unregistered while the child runs, and
// the child's calls go straight to the runs.
#pragma once

namespace hugeslab::fork {

// False if the thread was not registered. Both leave errno alone.
bool suspend_rseq();
void resume_rseq();

}  // namespace hugeslab::fork
