// The TOML file as plain structs. docs/configuration.md is the reference.
#pragma once

#include <array>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "config/values.hpp"
#include "os/units.hpp"

namespace hugeslab::config {

inline constexpr char kDefaultPath[] = "/etc/hugeslab/hugeslab.toml";
inline constexpr char kDefaultSocket[] = "/run/hugeslab/hugeslab.sock";
inline constexpr size_t kMaxNameLength = 63;  // of letters, digits, '_', '-' and '.'
inline constexpr unsigned kMaxInstances = 1024;
inline constexpr size_t kMaxFileBytes = 64 * KiB;
inline constexpr size_t kMaxLineBytes = KiB;

enum class Backing { kReserved, kHugetlb, kThp };
enum class IfUnavailable { kRefuse, kThp };
enum class WhenFull { kGrow, kFail };
enum class Children { kPrivate, kLease };
enum class ThreadedFork { kExact, kCopy };  // by userfaultfd, or during a pause
enum class PageAligned { kArena, kOrdinary };

// The file's word for each value, in the order of its enum.
constexpr auto words(Backing) { return std::array{"reserved", "hugetlb", "thp"}; }
constexpr auto words(IfUnavailable) { return std::array{"refuse", "thp"}; }
constexpr auto words(WhenFull) { return std::array{"grow", "fail"}; }
constexpr auto words(Children) { return std::array{"private", "lease"}; }
constexpr auto words(ThreadedFork) { return std::array{"exact", "copy"}; }
constexpr auto words(PageAligned) { return std::array{"arena", "ordinary"}; }

template <typename Choice>
constexpr const char* word(Choice choice) {
  return words(choice)[static_cast<size_t>(choice)];
}

struct Arena {
  std::string name;
  std::string where;            // "file:line" of its table, to start a message with
  std::string cores_where;      // the same of its `cores` key
  std::vector<unsigned> cores;  // sorted; empty means every CPU
  size_t per_core = 0;          // exactly one of these two is set
  size_t size = 0;
  Backing backing = Backing::kReserved;
  size_t page_size = kHugePage;  // one of kPoolPageSizes
  unsigned instances = 1;
  std::vector<std::string> users;  // names, or ids in decimal
  std::vector<std::string> groups;
  IfUnavailable if_unavailable = IfUnavailable::kRefuse;
  WhenFull when_full = WhenFull::kGrow;
  Children children = Children::kPrivate;
  ThreadedFork threaded_fork = ThreadedFork::kCopy;
  PageAligned page_aligned = PageAligned::kArena;
  bool grant_userfaultfd = false;  // the daemon passes /dev/userfaultfd to whoever may lease
  size_t profile = 0;              // mean bytes between samples; 0 is off
  bool lock_process = false;
  bool strict = false;
  bool shared = false;  // one instance for all who open it; then `when_full` is kFail
};

struct Config {
  std::string path;
  std::string socket = kDefaultSocket;
  std::vector<Arena> arenas;  // in the file's order
};

bool is_arena_name(std::string_view name);

// All of these throw Error, with file, line and fix. The first two check the whole file.
Config load(const std::string& path);
Config parse(std::string_view text, const std::string& path);

// For a library, which may be older than the file: the socket and that one arena. It passes over
// the other arenas, and what it doesn't know outside them. An empty name is that of the only
// arena that is not shared; if all are, there is none.
Config load_one(const std::string& path, std::string_view name);
Config parse_one(std::string_view text, const std::string& path, std::string_view name);
// As load_one, but a shared arena is an error.
Config load_for_malloc(const std::string& path, std::string_view name);

}  // namespace hugeslab::config
