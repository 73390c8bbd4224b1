// The shared libraries wrap syscall(), to see a program's forks and its advice on pool pages. This
// is for the same calls of our own, which that wrapper must pass on.
#pragma once

#include <unistd.h>

namespace hugeslab::os {

[[gnu::tls_model("initial-exec")]] inline constinit thread_local bool is_in_own_call = false;

template <class... Arguments>
long own_call(long number, Arguments... arguments) {
  volatile bool& flag = is_in_own_call;  // the compiler takes it that libc never looks
  const bool before = flag;
  flag = true;
  const long result = syscall(number, arguments...);
  flag = before;
  return result;
}

}  // namespace hugeslab::os
