#pragma once

namespace hugeslab::process {

inline constexpr char kNotServing[] =
    "another allocator serves malloc in this process. Link hugeslab first, or put it first in "
    "LD_PRELOAD.";

// Opens the malloc arena, or ends the process with the cause and the fix. Only the first call does
// anything; the others don't wait for it.
void start();

// Maps the pages of the code and tables that the heap runs on, so that no call faults them in.
void populate_code();

}  // namespace hugeslab::process
