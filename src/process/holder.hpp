// Tells the process that holds an arena from the programs that it starts.
//
// The holder leaves two marks for them, each with its identity and its choice of arena. A process
// that inherits either and would choose the same is a child, unless it has the same identity: then
// it is the holder, after an exec. One mark is a variable, which every release knows. But a program
// may give its children any environment, so the other is a resource limit that Linux ignores.
// A second variable names the holder's program, by which a child knows that it may be a successor.
#pragma once

#include <sys/resource.h>

#include <cstdlib>
#include <string>

#include "process/environment.hpp"

namespace hugeslab::process {

// The mark is the soft limit. It has these top bits, and is too high to limit anything.
inline constexpr auto kHolderLimit = RLIMIT_LOCKS;
inline constexpr rlim_t kMarkPrefix = rlim_t{5} << 60;

inline bool is_mark(rlim_t limit) { return limit >> 60 == kMarkPrefix >> 60; }

// A pid, and the start time that tells its process from a later one with the same.
struct Identity {
  static Identity of_self();
  bool has_ended() const;

  pid_t pid = 0;
  unsigned long long started = 0;
};

// `chosen` is any text that stands for the choice. A process that chose nothing may have lost the
// choice with its environment, so it is a child whatever the holder chose.
bool is_child_of_holder(const std::string& chosen, bool chose_nothing);
void mark_as_holder(const std::string& chosen);
// Puts the variable back, if only the limit has reached this child.
void mark_as_child(const std::string& chosen);

// For a holder whose successor should get its arena.
void mark_program();
// For a child: whether it runs that program. If so, holder() is known from then on.
bool may_be_successor(const std::string& chosen);
// This process if it is the holder, or else the one that it was forked from or may succeed.
const Identity& holder();
// Makes that this process. Only the limit changes: `environ` is the program's by now.
void mark_as_heir();

// Lets the program that this process is about to become hold an arena, whoever started it.
inline void forget_holder() {
  unsetenv(kHolderVariable);
  if (rlimit limit = {}; getrlimit(kHolderLimit, &limit) == 0 && is_mark(limit.rlim_cur)) {
    limit.rlim_cur = limit.rlim_max;
    setrlimit(kHolderLimit, &limit);
  }
}

}  // namespace hugeslab::process
