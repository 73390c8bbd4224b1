// The arenas that a program creates through mallctl, by their numbers. Number 0 is all the rest of
// the heap. owners.hpp knows their blocks.
#pragma once

#include <cstddef>
#include <optional>

namespace hugeslab::api::created {

// One past the highest number that an arena has had.
unsigned count();
bool exists(size_t arena);

// Nothing if all numbers are taken.
std::optional<unsigned> create();

// These free its blocks. False for arena 0, and for one that does not exist.
bool reset(size_t arena);
// Also false while a thread is bound to it.
bool destroy(size_t arena);

// From now on the calling thread's malloc and new allocate for that arena. False if there is none.
bool bind_thread(unsigned arena);

}  // namespace hugeslab::api::created
