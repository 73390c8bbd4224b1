// Call stacks from the unwind tables that C++ exceptions use, so frame pointers are not needed.
#pragma once

#include <cstddef>
#include <cstdint>

namespace hugeslab::profile {

// Does the one-time work. False if stacks can't be had, and then unwind() must not be called.
// With `populate` it faults in the unwind tables of what is loaded, under the loader's lock.
bool prepare_unwinding(bool populate);

// Writes return addresses, the innermost first, and returns their number. Those in the shared
// library itself are left out. It takes no lock, allocates nothing and makes no system call.
// Whatever the tables say, it reads only memory that is known to be there, and ends the stack early
// rather than guess.
size_t unwind(uintptr_t* frames, size_t capacity);

}  // namespace hugeslab::profile
