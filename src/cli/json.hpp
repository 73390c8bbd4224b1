// The output of --json. Keys are for good: add to them, never rename or remove one.
#pragma once

#include <string>

#include "cli/findings.hpp"
#include "cli/inspect.hpp"

namespace hugeslab::cli {

std::string to_json(const Findings& findings);
std::string to_json(const Process& process, bool one_line);
std::string to_json(const DaemonView& daemon, bool one_line);
std::string to_json(const Error& error);  // on one line

}  // namespace hugeslab::cli
