// Time, for the parts of the heap that may enter the kernel.
#pragma once

#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <ctime>

namespace hugeslab::os {

inline int64_t now_ns() {
  timespec now = {};
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1'000'000'000 + now.tv_nsec;
}

// For less than a second, and leaves errno alone. The raw call, because nanosleep() is a
// cancellation point.
inline void nap(int64_t ns) {
  const int saved_errno = errno;
  const timespec time = {.tv_sec = 0, .tv_nsec = ns};
  syscall(SYS_clock_nanosleep, CLOCK_MONOTONIC, 0, &time, nullptr);
  errno = saved_errno;
}

}  // namespace hugeslab::os
