// Tells the children that do a server's work, and so miss its arena, from those that save a
// snapshot or run a command. All are children alike to the library, so this goes by conduct.
#pragma once

#include "cli/inspect/inspect.hpp"
#include "cli/inspect/procfs.hpp"

namespace hugeslab::cli {

inline constexpr char kEmbeddedName[] = "default";

struct Conduct {
  bool listens = false;
  unsigned threads = 0;
  double cpu_seconds = 0;
  uint64_t peak_bytes = 0;  // without metadata
};

Conduct conduct_of(const Process& process, procfs::Listeners& listeners);

// For a child of fork that has not called exec.
bool is_worker(const Conduct& child, const Conduct& parent);

struct Worker {
  enum Cause { kForked, kDaemonized, kStarted };

  pid_t pid = 0;
  std::string command;
  Cause cause = kForked;
};

// The processes of this host at one moment, each inspected at most once.
class Census {
 public:
  Census();

  // This process and its descendants, as far as they work without the arena.
  std::vector<Worker> workers_off_arena(const Process& process);

 private:
  const Process* find(pid_t pid);  // null unless it is on hugeslab
  std::optional<Worker::Cause> judge(const Process& process);

  std::multimap<pid_t, pid_t> children_;
  std::map<pid_t, std::optional<Process>> inspected_;
  procfs::Listeners listeners_;
};

}  // namespace hugeslab::cli
