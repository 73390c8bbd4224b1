// Which arena this process asked for, through its environment or its own symbols.
#pragma once

#include "process/arena.hpp"

namespace hugeslab::process {

// The file that arenas are looked up in.
std::string config_path();

// Throws Error.
Choice choose_malloc_arena();

}  // namespace hugeslab::process
