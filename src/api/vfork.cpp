// vfork(), with threads/sharing.hpp around it.
#include <sys/types.h>

#include <cerrno>

#include "os/rseq.hpp"
#include "threads/sharing.hpp"

#ifdef HUGESLAB_RSEQ

extern "C" {

[[gnu::used]] bool before_vfork() { return hugeslab::threads::begin_sharing(); }

[[gnu::used]] pid_t after_vfork(long result, bool was_registered) {
  hugeslab::threads::end_sharing(was_registered);
  if (result >= 0) return static_cast<pid_t>(result);
  errno = static_cast<int>(-result);
  return -1;
}
}

// The child overwrites the stack below the caller's frame, so registers carry all that the
// parent needs afterwards.
HUGESLAB_DEFINE_VFORK;

#endif
