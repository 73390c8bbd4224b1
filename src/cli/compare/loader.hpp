// Questions to the dynamic loader, which itself ignores a bad preload and goes on.
#pragma once

#include <sys/types.h>

#include <map>
#include <string>

namespace hugeslab::cli {

// The file that it would preload for this name or path; empty if it would not.
std::string locate_library(const std::string& name);

class MallocFinder {
 public:
  // The file whose malloc a running process calls: the first in its loader's list that has one.
  // Empty while it is starting or ending, or if it is not ours to see.
  std::string owner_in(pid_t pid);

 private:
  bool has_malloc(const std::string& path, bool is_program);

  std::map<std::string, bool> known_;
};

}  // namespace hugeslab::cli
