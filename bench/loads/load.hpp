// What a load is given, and what it reports. docs/benchmarks.md has the method.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "meter.hpp"

namespace hugeslab::bench {

struct Options {
  double seconds = 1;
  unsigned cores = 2;
  size_t live_bytes = 0;
  bool prewarm = false;
  bool empty = false;
  bool footprint = false;
  bool hold = false;
};

struct Latencies {
  std::string phase;
  size_t count = 0;
  std::vector<std::pair<std::string, double>> nanoseconds;  // "p50" to "max"
};

struct Result {
  Tally timed;
  uint64_t all_operations = 0;  // with those of the warm-up
  std::vector<Latencies> latencies;
};

struct Load {
  enum class Kind {
    kSteady,    // one thread, and the warm-up covers all that it touches
    kGrowing,   // one thread, with so much memory that pre-warming can matter
    kThreaded,  // has no run with empty calls, whose one block the threads would fight over
  };

  std::string name;
  std::string section;
  Kind kind;
  std::string description;
  std::function<Result(const Options&)> run;
  size_t live_bytes = 0;  // at its peak; only for the loads that also run in full arenas
};

std::vector<Load> throughput_loads();
std::vector<Load> burst_loads();
std::vector<Load> structure_loads();
std::vector<Load> entry_point_loads();
std::vector<Load> aging_loads();
std::vector<Load> growth_loads();
std::vector<Load> latency_loads();

}  // namespace hugeslab::bench
