// Looks at a contender's processes from outside while they run.
#pragma once

#include <map>
#include <optional>

#include "cli/compare/contenders.hpp"
#include "cli/compare/loader.hpp"

namespace hugeslab::cli {

class Watch {
 public:
  struct Sighting {
    std::string program;
    std::string malloc_owner;
    double cpu_seconds = 0;
    std::string heap;    // on hugeslab: what it got, in words
    std::string advice;  // if that is not hugeslab at its best
  };

  Watch(Job& job, const Contender& contender, MallocFinder& finder)
      : job_(job), contender_(contender), finder_(finder) {}

  void look();
  // Returns the time until the next is due.
  Seconds look_if_due();

  // The process that did the most, if any was seen. Throws Error if most of the work was done on
  // another malloc than the contender's.
  std::optional<Sighting> verify() const;

  // Once the job is over. A short run may end unseen, so the caller says what it had of the pool.
  uint64_t peak_bytes(uint64_t known_pool_bytes) const;

  // Since any process last used the CPU.
  Seconds idle_time() const { return job_.age() - last_busy_; }

 private:
  Job& job_;
  const Contender& contender_;
  MallocFinder& finder_;
  std::map<pid_t, Sighting> seen_;
  uint64_t peak_bytes_ = 0;
  uint64_t peak_pool_bytes_ = 0;
  Seconds due_{0.001};  // these are ages of the job
  Seconds last_busy_{};
};

}  // namespace hugeslab::cli
