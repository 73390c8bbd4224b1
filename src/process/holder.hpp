// Tells the process that holds an arena from the programs that it starts.
//
// The holder leaves two marks for them, each with its identity and its choice of arena. A process
// that inherits either and would choose the same is a child, unless it has the same identity: then
// it is the holder, after an exec. One mark is a variable, which every release knows. But a program
// may give its children any environment, so the other is a resource limit that Linux ignores.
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

// `chosen` is any text that stands for the choice. A process that chose nothing may have lost the
// choice with its environment, so it is a child whatever the holder chose.
bool is_child_of_holder(const std::string& chosen, bool chose_nothing);
void mark_as_holder(const std::string& chosen);
// Puts the variable back, if only the limit has reached this child.
void mark_as_child(const std::string& chosen);

// Lets the program that this process is about to become hold an arena, whoever started it.
inline void forget_holder() {
  unsetenv(kHolderVariable);
  if (rlimit limit = {}; getrlimit(kHolderLimit, &limit) == 0 && is_mark(limit.rlim_cur)) {
    limit.rlim_cur = limit.rlim_max;
    setrlimit(kHolderLimit, &limit);
  }
}

}  // namespace hugeslab::process
