// What /proc says of a process. One that has gone, or is not ours to see, gives empty answers.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace hugeslab::cli::procfs {

// The numeric names in a folder, ascending.
std::vector<pid_t> ids_in(const std::string& folder);

// The process that a thread belongs to.
pid_t process_of(pid_t thread);

struct Stat {
  pid_t parent = 0;
  uint64_t page_faults = 0;
  uint64_t major_faults = 0;  // among them
  double cpu_seconds = 0;
  unsigned threads = 0;
};
Stat stat(pid_t pid);

std::string executable(pid_t pid);
std::string command_line(pid_t pid);  // with spaces between its words

struct Resident {
  uint64_t small_page_bytes = 0;
  uint64_t locked_bytes = 0;
};
// The kernel walks the page tables for this. `thread` is one that still has the memory.
std::optional<Resident> resident(pid_t thread);

// Reads the sockets of each network namespace once.
class Listeners {
 public:
  // The inodes of the TCP and Unix sockets on which the process can accept connections.
  std::set<uint64_t> of(pid_t pid);

 private:
  std::map<std::string, std::set<uint64_t>> by_namespace_;
};

}  // namespace hugeslab::cli::procfs
