// What `status` shows to people.
#pragma once

#include <string>

#include "cli/review/health.hpp"

namespace hugeslab::cli {

std::string describe(const Health& health);
std::string describe(const DaemonView& daemon, const Findings& findings);

// For --watch: a bar per node and a map of its SuperSlabs, scaled to a screen.
std::string picture(const Health& health, size_t columns, size_t rows);

}  // namespace hugeslab::cli
