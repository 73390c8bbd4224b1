// Checks of the command line, as CLI11 takes them: each returns a complaint, or nothing.
#pragma once

#include <sys/types.h>

#include <string>

#include "config/values.hpp"

namespace hugeslab::cli {

// An unset shell variable must not quietly choose a default.
inline std::string is_given(const std::string& value) {
  return value.empty() ? "the value is empty." : "";
}

inline std::string is_pid(const std::string& text) {
  if (config::to_number<pid_t>(text) > 0 && text[0] != '0') return "";
  return '"' + text + "\" is not a process id. Find one with pidof.";
}

}  // namespace hugeslab::cli
