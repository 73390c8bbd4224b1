// Opening arenas, at start-up and later.
#pragma once

#include "process/arenas.hpp"

namespace hugeslab::api {

inline constexpr char kNotServing[] =
    "another allocator serves malloc in this process. Link hugeslab first, or put it first in "
    "LD_PRELOAD.";

// Opens the malloc arena, or ends the process with the cause and the fix. Only the first call does
// anything; the others don't wait for it.
void start();

// Opens `arena`, makes forks safe for it, and adds it to the process's. Throws Error. One call at a
// time.
void open_arena(process::Arena& arena, const process::Choice& choice);

// From the malloc arena, or whatever stands in for it. Null when full; leaves errno alone.
void* allocate_for_malloc(const heap::Request& request);

// Maps the pages of code and its tables, so that no call faults them in. The heap runs on our own
// object and on libc's, which has memset and memcpy.
enum class Code { kOfHeap, kOfProcess };
void populate_code(Code code = Code::kOfHeap);

}  // namespace hugeslab::api
