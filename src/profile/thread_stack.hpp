// Where the calling thread's own stack lies, as opposed to a coroutine's or a signal's.
#pragma once

#include <cstdint>

namespace hugeslab::profile {

struct AddressRange {
  bool contains(uintptr_t address) const { return start <= address && address < end; }

  uintptr_t start = 0;
  uintptr_t end = 0;
};

// Before the first thread_stack(). It makes a system call.
void prepare_thread_stacks();

// All of it can be read. Empty if it is not known. It takes no lock and makes no system call.
AddressRange thread_stack();

}  // namespace hugeslab::profile
