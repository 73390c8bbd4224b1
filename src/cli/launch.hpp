// Starting a program on the allocator.
#pragma once

#include <string>

#include "cli/commands.hpp"

namespace hugeslab::cli {

// The allocator that was built or installed with this command. Throws Error.
std::string find_library(bool checked);

// Sets this process's environment so that `options.command` will run on the allocator, and on
// what `options` choose and nothing else. Throws Error if it would not.
void prepare_launch(const Options& options);

// Returns only if the program can't be run: says why, and gives the exit status for that.
int exec(const std::vector<std::string>& command);

}  // namespace hugeslab::cli
