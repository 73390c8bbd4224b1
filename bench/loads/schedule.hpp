// When a load warms up and when it is timed, on one thread or on several.
#pragma once

#include <algorithm>
#include <barrier>
#include <thread>

#include "host.hpp"
#include "load.hpp"

namespace hugeslab::bench {

// Operations between two looks at the clock: enough to make the meter's cost vanish.
inline constexpr size_t kRound = 65536;

// Runs the rounds of a steady load: a warm-up of a quarter of the time, then the timed ones.
// Under --footprint it runs `fixed_rounds` instead, the same work for any allocator.
class Schedule {
 public:
  Schedule(const Options& options, unsigned fixed_rounds)
      : options_(options), fixed_rounds_(fixed_rounds) {}

  void start() {
    if (options_.hold) hold("ready");
    start_ = Clock::now();
  }

  template <class Round>
  Result follow(Round&& round) const {
    Result result;
    while (!options_.footprint && elapsed() < warm_up()) {
      result.all_operations += round().operations;
    }
    unsigned rounds = 0;
    do {
      result.timed += round();
    } while (options_.footprint ? ++rounds < fixed_rounds_
                                : elapsed() < warm_up() + options_.seconds);
    result.all_operations += result.timed.operations;
    return result;
  }

  double since_warm_up() const { return elapsed() - (options_.footprint ? 0 : warm_up()); }

 private:
  double warm_up() const { return options_.seconds / 4; }
  double elapsed() const { return Seconds(Clock::now() - start_).count(); }

  const Options& options_;
  unsigned fixed_rounds_;
  Clock::time_point start_;
};

// An exception would hang in joining the threads that wait for this one.
template <class... Arguments>
std::jthread start_thread(Arguments... arguments) {
  try {
    return std::jthread(arguments...);
  } catch (const std::exception&) {
    fail("out of memory or over a limit, in starting a thread");
  }
}

template <class Work>
Result on_one_thread(const Options& options, unsigned fixed_rounds, Work work) {
  // However slow the first rounds are, as a peer's heap finds its size, they are not timed.
  for (int round = 0; round < 4 && !options.footprint; ++round) work();
  const Meter meter;
  Schedule schedule(options, fixed_rounds);
  schedule.start();
  return schedule.follow([&] { return meter.measure(work); });
}

// `prepare(index)` runs on each thread and returns its round. The time is the wall clock's times
// the cores, so that sleeping on a lock counts.
template <class Prepare>
Result on_threads(const Options& options, unsigned count, unsigned fixed_rounds, Prepare prepare) {
  Schedule schedule(options, fixed_rounds);
  double seconds = 0;
  // NOLINTNEXTLINE(bugprone-exception-escape): a failed load may as well end here.
  std::barrier prepared(count, [&]() noexcept { schedule.start(); });
  std::barrier finished(count, [&]() noexcept { seconds = schedule.since_warm_up(); });
  std::vector<Result> results(count);
  std::vector<std::jthread> threads;
  threads.reserve(count);
  const auto work = [&](unsigned index) {
    auto round = prepare(index);
    prepared.arrive_and_wait();
    results[index] = schedule.follow(round);
    finished.arrive_and_wait();
  };
  for (unsigned index = 0; index < count; ++index) threads.push_back(start_thread(work, index));
  threads.clear();

  Result total;
  for (const Result& result : results) {
    total.timed += result.timed;
    total.all_operations += result.all_operations;
  }
  total.timed.seconds = seconds * std::min(count, options.cores);
  return total;
}

}  // namespace hugeslab::bench
