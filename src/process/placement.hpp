// Which node an arena's memory comes from.
#pragma once

#include "os/topology.hpp"
#include "process/arena.hpp"

namespace hugeslab::process {

// Whether the machine has several nodes to choose from, and lets this process choose. Logs what may
// be remote if it doesn't.
bool may_bind(Arena& arena, const os::Topology& topology, const lease::Instance& instance);

// For anonymous memory, before its first touch.
void bind_parts(Arena& arena);

}  // namespace hugeslab::process
