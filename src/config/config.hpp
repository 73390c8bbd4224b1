// The TOML file as plain structs. docs/configuration.md is the reference.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace hugeslab::config {

inline constexpr char kDefaultPath[] = "/etc/hugeslab/hugeslab.toml";
inline constexpr char kDefaultSocket[] = "/run/hugeslab/hugeslab.sock";
inline constexpr size_t kMaxNameLength = 63;

enum class Backing { kReserved, kHugetlb, kThp };
enum class IfUnavailable { kRefuse, kThp };
enum class WhenFull { kGrow, kFail };
enum class Children { kPrivate, kLease };
enum class ThreadedFork { kExact, kCopy };

struct Arena {
  std::string name;
  std::string where;            // "file:line" of its table, to start a message with
  std::vector<unsigned> cores;  // sorted; empty means every CPU
  size_t per_core = 0;          // exactly one of these two is set
  size_t size = 0;
  Backing backing = Backing::kReserved;
  unsigned instances = 1;
  std::vector<std::string> users;
  std::vector<std::string> groups;
  IfUnavailable if_unavailable = IfUnavailable::kRefuse;
  WhenFull when_full = WhenFull::kGrow;
  Children children = Children::kPrivate;
  ThreadedFork threaded_fork = ThreadedFork::kExact;
};

struct Config {
  std::string path;
  std::string socket = kDefaultSocket;
  std::vector<Arena> arenas;
};

// These throw Error, with file, line and fix.
Config load(const std::string& path);
Config parse(std::string_view text, const std::string& path);
// An empty name selects the file's only arena.
const Arena& select(const Config& config, std::string_view name);

// "512MiB", "1.5G", "2-5, 8". These throw Error without a place.
size_t parse_size(std::string_view text);
std::vector<unsigned> parse_cpu_list(std::string_view text);

}  // namespace hugeslab::config
