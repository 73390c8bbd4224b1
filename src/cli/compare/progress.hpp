// On standard error: a bar on a terminal, and elsewhere a line for each round.
#pragma once

#include <string>

#include "cli/compare/job.hpp"

namespace hugeslab::cli {

class Progress {
 public:
  Progress(unsigned rounds, unsigned turns) : rounds_(rounds), turns_(turns) {}
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  // As a run begins. Both count from zero.
  void show(unsigned round, unsigned turn, const std::string& contender) const;

 private:
  unsigned rounds_;
  unsigned turns_;
  Clock::time_point start_ = Clock::now();
};

}  // namespace hugeslab::cli
