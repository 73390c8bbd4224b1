// The TOML file that a command goes by. `named` is empty unless a flag or the environment gave one.
#pragma once

#include <unistd.h>

#include <cerrno>
#include <string>

#include "config/config.hpp"

namespace hugeslab::cli {

inline std::string config_path(const std::string& named) {
  return named.empty() ? config::kDefaultPath : named;
}

// False on a host that does without a file.
inline bool has_config(const std::string& named) {
  return !named.empty() || access(config::kDefaultPath, F_OK) == 0 || errno != ENOENT;
}

}  // namespace hugeslab::cli
