#include "fork/vfork.hpp"

#include <sys/types.h>

#include <cerrno>

#include "os/rseq.hpp"

namespace hugeslab::fork {
namespace {

bool set_registered(bool registered) {
  const int saved_errno = errno;
  const bool done = os::set_rseq_registered(registered);
  errno = saved_errno;
  return done;
}

}  // namespace

bool suspend_rseq() { return set_registered(false); }
void resume_rseq() { set_registered(true); }

}  // namespace hugeslab::fork

#ifdef HUGESLAB_RSEQ

extern "C" {

[[gnu::used]] bool before_vfork() { return hugeslab::fork::suspend_rseq(); }

[[gnu::used]] pid_t after_vfork(long result, bool suspended) {
  if (suspended) hugeslab::fork::resume_rseq();
  if (result >= 0) return static_cast<pid_t>(result);
  errno = static_cast<int>(-result);
  return -1;
}
}

// The child overwrites the stack below the caller's frame, so registers carry all that the
// parent needs afterwards.
HUGESLAB_DEFINE_VFORK;

#endif
