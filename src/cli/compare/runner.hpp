// One run of the program on one contender.
#pragma once

#include "cli/compare/metric.hpp"
#include "cli/compare/results.hpp"
#include "cli/compare/watch.hpp"
#include "config/config.hpp"
#include "os/error.hpp"

namespace hugeslab::cli {

struct Experiment {
  Launch launch;
  std::string load;  // with one, the program is a server
  std::string ready;
  std::vector<Metric> metrics;
  double timeout = 0;  // in seconds; zero to go by the runs so far
};

class FailedRun : public Error {
 public:
  FailedRun(const std::string& text, const Job& job) : Error(text), output(job.output()) {}

  std::string output;
};

class Runner {
 public:
  struct Outcome {
    Run run;
    std::optional<Watch::Sighting> busiest;
    std::vector<std::string> notes;
  };

  explicit Runner(Experiment experiment);

  // Throws FailedRun, Error or Interrupted, and then too leaves no process behind.
  Outcome run(const Contender& contender);

  const std::vector<Metric>& metrics() const { return experiment_.metrics; }

 private:
  // How long a step may take before it counts as hung.
  struct Patience {
    Seconds at_first;
    Seconds longest_seen{};
  };

  void run_program(Job& program, Watch& watch, Outcome& outcome);
  void run_server(Job& server, Watch& watch, Outcome& outcome);
  bool await_ready(Job& server, Watch& watch);
  double time_empty_program(const Contender& contender);
  void await_refill() const;
  void pick_metrics(const Job& job, Run& run);
  Seconds limit_of(const Patience& patience) const;
  void check_time(const Job& job, const Patience& patience, const char* complaint) const;
  size_t kept_bytes(bool has_metrics) const;

  Experiment experiment_;
  Environment plain_ = plain_environment();
  std::optional<config::Config> file_;  // with the chosen arena alone
  uint64_t pool_bytes_ = 0;             // what hugeslab is sure to take of the kernel's pool
  off_t input_start_ = -1;              // unless standard input is a file
  MallocFinder finder_;
  Patience start_{std::chrono::minutes(1)};
  Patience work_{std::chrono::minutes(10)};
};

}  // namespace hugeslab::cli
