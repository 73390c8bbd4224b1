#pragma once

#include <cerrno>
#include <cstring>
#include <string>

namespace hugeslab::profile {

// Why the profiler could not start, and the fix.
inline std::string explain(int refusal) {
  if (refusal == ENOTSUP) {
    return "the profiler needs x86-64 or arm64, glibc 2.35, and a static program to be linked with "
           "-Wl,--eh-frame-hdr. See to that";
  }
  return std::string("the profiler can't get memory for its tables: ") + std::strerror(refusal) +
         ". Raise the process's memory limit";
}

}  // namespace hugeslab::profile
