// Running a program and all that it starts, with a look at each process before it ends.
#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

namespace hugeslab::cli {

// Except for the looks in between, the process in question is stopped during each call.
struct Observer {
  virtual ~Observer() = default;

  // Before anything else of that process, and while its parent is still the one that made it.
  virtual void born(pid_t pid) = 0;
  // With a copy of the parent's memory, so not for vfork.
  virtual void forked(pid_t parent_thread) = 0;
  virtual void executed(pid_t pid) = 0;
  // Several times a second, and as a thread is exiting but still has its memory.
  virtual void look(pid_t thread) = 0;
  virtual void ended(pid_t pid) = 0;
};

// The program's standard output goes to standard error.
//
// Returns when all have ended, with the program's exit status as a shell gives it. SIGINT, SIGTERM
// or SIGHUP ends the program, which then counts as a success, or else the wait for what it left.
int supervise(const std::vector<std::string>& command, Observer& observer);

}  // namespace hugeslab::cli
