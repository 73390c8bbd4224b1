// The commands of `hugeslab`. Each returns its exit status or throws Error.
// docs/cli.md is the reference.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <string>
#include <vector>

#include "config/config.hpp"

namespace hugeslab::cli {

inline constexpr int kExitFailure = 1;
inline constexpr int kExitUsage = 2;
// As env(1) has them, to keep apart from the program's own.
inline constexpr int kExitNotLaunched = 125;
inline constexpr int kExitNotExecutable = 126;
inline constexpr int kExitNotFound = 127;

// An empty `config` means that no file was named, by flag or by environment.
struct Options {
  std::string config;
  std::string arena;
  std::vector<std::string> command;
  size_t size = 0;
  bool checked = false;
  bool json = false;
};

inline std::string config_path(const Options& options) {
  return options.config.empty() ? config::kDefaultPath : options.config;
}

int run(const Options& options);
int check(const Options& options);
int doctor(const Options& options);

}  // namespace hugeslab::cli
