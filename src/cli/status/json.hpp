// The output of `status --json`.
#pragma once

#include <string>

#include "cli/review/health.hpp"

namespace hugeslab::cli {

std::string to_json(const Health& health, bool one_line);
std::string to_json(const DaemonView& daemon, const Findings& findings, bool one_line);
std::string to_json(const Error& error);  // on one line

}  // namespace hugeslab::cli
