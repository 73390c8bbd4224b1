// Which pages an arena gets: those that were chosen, or else what if_unavailable allows.
#pragma once

#include "process/arena.hpp"

namespace hugeslab::process {

// Another filled instance of the chosen backing, which is reserved or hugetlb, with room for the
// arena's parts. Throws Error, with ERANGE if a reload has left the daemon none that large.
lease::Instance acquire_for_child(const Arena& arena);

// Sets the arena's backing and page size. The instance has no file if that is thp. Throws Error.
lease::Instance obtain_backing(Arena& arena);

}  // namespace hugeslab::process
