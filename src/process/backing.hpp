// Which pages an arena gets: those that were chosen, or else what if_unavailable allows.
#pragma once

#include "process/arena.hpp"

namespace hugeslab::process {

// Another filled instance of the chosen backing, which is reserved or hugetlb, with room for the
// arena's parts. Throws Error, with ERANGE if a reload has left the daemon none that large.
lease::Instance acquire_for_child(const Arena& arena);

// Whether this is a child's heap that has the chosen arena's shape, but not its pages.
bool may_inherit(const Arena& arena);
// For such a heap: an instance that leaves another for a restart, or one with no file if the chosen
// backing is thp. Throws Error.
lease::Instance acquire_for_heir(const Arena& arena);

// For an arena that is on this instance, or on transparent huge pages if that has no file.
void note_backing(Arena& arena, const lease::Instance& instance);

// Sets the arena's backing and page size. The instance has no file if that is thp. Throws Error.
lease::Instance obtain_backing(Arena& arena);

}  // namespace hugeslab::process
