// What `status` shows to people.
#pragma once

#include <string>

#include "cli/inspect.hpp"

namespace hugeslab::cli {

std::string describe(const Process& process);
std::string describe(const DaemonView& daemon);

// For --watch: a bar per node and a map of its SuperSlabs, scaled to a screen.
std::string picture(const Process& process, size_t columns, size_t rows);

}  // namespace hugeslab::cli
