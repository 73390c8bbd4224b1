// What is kept for each arena on pool pages from one fork to the next.
#pragma once

#include "process/arenas.hpp"

namespace hugeslab::fork {

using process::Arena;
using process::arenas;
using process::kMaxArenas;

// Ends each message about what an exact fork needs.
inline constexpr char kOrCopy[] =
    ", or set threaded_fork = \"copy\" if the child only calls exec or the threads are idle.";

struct Guard {
  // A second, inaccessible mapping of the whole instance, for the child of an exact fork to copy
  // from. It can't be made later, since no descriptor is kept. Every child inherits it, because
  // newer kernels can't undo MADV_DONTFORK on such pages, and drops it in Copy::install().
  char* view = nullptr;
  std::atomic<bool> has_priority_mutex = false;
};

// Of an open arena, or of the one that is being opened.
Guard& guard_of(const Arena& arena);

// Makes forks safe for an arena that is being opened. Throws Error.
void guard(const Arena& arena, const lease::Instance& instance);

// For an arena that has just been mapped on this instance. Throws Error.
void keep_from_children(const Arena& arena, const lease::Instance& instance);

}  // namespace hugeslab::fork
