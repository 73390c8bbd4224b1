// Turning the profiler of a running process on and off. Both throw Error.
#pragma once

#include <sys/types.h>

#include <cstddef>

namespace hugeslab::cli {

void start_profiler(pid_t pid, size_t interval);
void stop_profiler(pid_t pid);

}  // namespace hugeslab::cli
