// What is kept for each arena on pool pages from one fork to the next.
#pragma once

#include "process/arenas.hpp"

namespace hugeslab::fork {

using process::Arena;
using process::arenas;
using process::kMaxArenas;

struct Guard {
  // A second, inaccessible mapping of the whole instance, for the child of a Handover to copy from.
  // Null if the arena does not ask for that method, or can't have it. It can't be made later, since
  // no descriptor is kept. Every child inherits it, because newer kernels can't undo MADV_DONTFORK
  // on such pages, and drops it in Copy::install().
  char* view = nullptr;

  enum class Pages { kFree, kBeingWithheld, kPinned };  // pinned by a priority mutex, for good
  std::atomic<Pages> pages = Pages::kFree;
  std::atomic<bool> has_said_that_forks_pause = false;
};

// Of an open arena, or of the one that is being opened.
Guard& guard_of(const Arena& arena);

// Makes forks safe for an arena that is being opened. Throws Error.
void guard(const Arena& arena, const lease::Instance& instance);

// For an arena that has just been mapped on this instance. Throws Error.
void keep_from_children(const Arena& arena, const lease::Instance& instance, bool with_view);

// For an arena that asks for a Handover. `why` has the cause and the fix.
void say_once_that_forks_pause(const Arena& arena, const char* why);

}  // namespace hugeslab::fork
