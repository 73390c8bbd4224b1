// Time, page faults and system calls of one thread.
#pragma once

#include <chrono>
#include <cstdint>

#include "os/file.hpp"

namespace hugeslab::bench {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

struct Tally {
  uint64_t operations = 0;
  double seconds = 0;
  uint64_t faults = 0;
  uint64_t syscalls = 0;

  Tally& operator+=(const Tally& other) {
    operations += other.operations;
    seconds += other.seconds;
    faults += other.faults;
    syscalls += other.syscalls;
    return *this;
  }
};

// Counts for the thread that made it, and only inside measure(), so the harness's own visits to
// the kernel are never charged to the allocator.
class Meter {
 public:
  Meter();

  // It takes the right to open a tracepoint: root, as a rule.
  bool counts_syscalls() const { return static_cast<bool>(tracepoint_); }

  // `work` returns the number of operations that it did.
  template <class Work>
  Tally measure(Work&& work) const {
    const uint64_t faults_before = faults();
    const uint64_t syscalls_before = syscalls();
    const auto start = Clock::now();
    const uint64_t operations = work();
    const Seconds elapsed = Clock::now() - start;
    const uint64_t syscalls_made = syscalls() - syscalls_before - own_syscalls_;
    return {operations, elapsed.count(), faults() - faults_before, syscalls_made};
  }

 private:
  static uint64_t faults();
  uint64_t syscalls() const;

  os::Fd tracepoint_;
  uint64_t own_syscalls_ = 0;
};

}  // namespace hugeslab::bench
