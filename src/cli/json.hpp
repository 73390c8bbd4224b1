// The output of --json. Keys are for good: add to them, never rename or remove one.
#pragma once

#include <string>

#include "cli/findings.hpp"

namespace hugeslab::cli {

std::string to_json(const Findings& findings);

}  // namespace hugeslab::cli
