// The descendants of a process that adopts its orphans.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <set>

namespace hugeslab::cli {

class Family {
 public:
  // Before the ancestor has a child. What runs by then is never examined, so a look stays cheap on
  // a host with thousands of processes.
  Family();

  const std::set<pid_t>& descendants_of(pid_t ancestor);

 private:
  std::set<pid_t> strangers_;
  std::set<pid_t> members_;
};

struct Footprint {
  uint64_t ordinary_bytes = 0;
  uint64_t pool_bytes = 0;  // which no figure for resident memory includes
};

// A page that several of them share counts once.
Footprint footprint_of(const std::set<pid_t>& processes);

// Of all its threads. Zero if it has gone.
double cpu_seconds_of(pid_t pid);

}  // namespace hugeslab::cli
