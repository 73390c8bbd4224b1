// A command with all that it starts, none of which outlives it.
//
// Each job has a keeper: a process that adopts its orphans, adds up what they have used, and ends
// them when it is told to, or when this process dies, even of SIGKILL.
#pragma once

#include <sys/resource.h>

#include <chrono>
#include <initializer_list>
#include <string>
#include <vector>

#include "cli/compare/family.hpp"
#include "os/file.hpp"

namespace hugeslab::cli {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;
using Words = std::vector<std::string>;
using Environment = std::vector<std::string>;  // each "NAME=value"

// How long a job that is stopped has between SIGTERM and SIGKILL.
inline constexpr std::chrono::seconds kGrace{5};

struct Interrupted {
  int signal;
};

// From now on SIGINT, SIGTERM and SIGHUP make Job::wait throw Interrupted.
void catch_interruptions();

class Job {
 public:
  struct Account {
    bool has_exited = false;  // the first process, as opposed to what it has started
    int status = 0;           // as from wait: its own, or else that of an orphan that crashed
    double seconds = 0;       // until it exited
    bool was_killed = false;  // because it outlasted kGrace
    rusage usage = {};        // of all that have ended
  };

  // The end of its output and errors is kept. Without `input`, it reads /dev/null.
  Job(const Words& command, const Environment& environment, size_t kept_bytes, int input = -1);
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;
  ~Job();

  // Returns early when one of them has news.
  static void wait(std::initializer_list<Job*> jobs, Seconds time);

  // Returns when nothing of it is left.
  void stop();

  const Account& account() const { return account_; }
  bool is_over() const { return !news_; }
  Seconds age() const { return Clock::now() - start_; }
  const std::string& output() const { return output_; }
  const std::set<pid_t>& processes() { return family_.descendants_of(keeper_); }

 private:
  static bool poll(std::initializer_list<Job*> jobs, Seconds time, int other);
  void collect();
  void end_by(int signal);

  Family family_;
  Clock::time_point start_ = Clock::now();
  size_t kept_bytes_;
  pid_t keeper_ = 0;
  os::Fd news_;
  os::Fd pipe_;
  Account account_;
  std::string output_;
};

// Whether a status from wait tells of a fault, rather than of an exit or a request to end.
bool is_crash(int status);

}  // namespace hugeslab::cli
