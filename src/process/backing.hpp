// Which pages an arena gets: those that were chosen, or else what if_unavailable allows.
#pragma once

#include "process/arena.hpp"

namespace hugeslab::process {

// A filled instance of the chosen backing, which is reserved or hugetlb. Throws Error.
lease::Instance acquire(const Choice& choice);

// Sets the arena's backing and page size. The instance has no file if that is thp. Throws Error.
lease::Instance obtain_backing(Arena& arena);

}  // namespace hugeslab::process
