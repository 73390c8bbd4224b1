#include "fork/sharing.hpp"

#include <cerrno>

#include "os/rseq.hpp"

namespace hugeslab::fork {
namespace {

std::atomic<int> sharers;

bool set_registered(bool registered) {
  const int saved_errno = errno;
  const bool done = os::set_rseq_registered(registered);
  errno = saved_errno;
  return done;
}

}  // namespace

constinit std::atomic<bool> has_lodger;

bool begin_sharing() {
  ++sharers;
  return set_registered(false);
}

void end_sharing(bool register_again) {
  if (register_again) set_registered(true);
  --sharers;
}

bool is_memory_shared() { return sharers > 0; }

void forget_sharing() {
  sharers = 0;
  has_lodger = false;
}

}  // namespace hugeslab::fork
