// Call stacks from the unwind tables that C++ exceptions use, so frame pointers are not needed.
#pragma once

#include <cstddef>
#include <cstdint>

namespace hugeslab::profile {

// Faults in the unwind tables of what is loaded, if `populate`, and does the unwinder's one-time
// work. False if the program has no index of its tables, and then unwind() must not be called.
bool prepare_unwinding(bool populate) __asm__("hugeslab_prepare_unwinding");

// Writes return addresses, the innermost first, and returns their number. Those in the shared
// library itself are left out. It takes no lock, allocates nothing and makes no system call.
size_t unwind(uintptr_t* frames, size_t capacity) __asm__("hugeslab_unwind");

}  // namespace hugeslab::profile
