// Which arena this process asked for, through its environment or its own symbols.
#pragma once

#include <optional>

#include "process/arena.hpp"

namespace hugeslab::process {

// The file that arenas are looked up in.
std::string config_path();

// Whether HUGESLAB_STRICT makes every arena strict. Throws Error.
bool all_are_strict();

// Throws Error.
Choice choose_malloc_arena();

// For a child that runs its holder's program, and so may take its place: a heap of the arena's
// shape, on small pages until then. Nothing for any other child. Throws Error.
std::optional<Choice> choose_as_successor();

// The heap of small pages that goes with an arena that has page_aligned = "ordinary".
Choice choose_for_page_aligned(const Arena& arena);

}  // namespace hugeslab::process
