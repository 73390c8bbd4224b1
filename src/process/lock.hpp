// lock_process = true: no page of the process takes a fault under load, in the heap or outside it.
#pragma once

#include "config/config.hpp"

namespace hugeslab::process {

// Faults in and locks what is mapped, the stack that this thread may yet use, and from now on
// whatever gets mapped. Throws Error, and then has locked nothing.
void lock_process(const config::Arena& settings);

// Locks end at a fork, so a child that serves renews them. It logs a failure.
void lock_again();

}  // namespace hugeslab::process
