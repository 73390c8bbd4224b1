// The allocators that a program is compared on.
#pragma once

#include "cli/compare/job.hpp"
#include "cli/launch/launch.hpp"

namespace hugeslab::cli {

struct Contender {
  std::string name;
  std::string library;  // empty for the program as it is
  bool is_hugeslab = false;
  Environment environment;
};

// hugeslab, then those named, or else the program as it is and the usual ones that are installed.
// Throws Error if one of them could not serve the program.
std::vector<Contender> find_contenders(const Launch& launch, const Words& against);

// This process's, less all that would put a program on hugeslab.
Environment plain_environment();

}  // namespace hugeslab::cli
