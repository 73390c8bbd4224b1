// Names for code addresses, from within malloc. dladdr() would wait for the loader's lock, which
// another thread's dlopen may hold while it waits for a lock of our caller.
#pragma once

#include <cstdint>

namespace hugeslab::profile {

struct Place {
  const char* function;  // empty unless it is exported
  const char* file;      // without its folder
  uintptr_t offset;      // as addr2line takes it
};

Place place_of(uintptr_t address);

}  // namespace hugeslab::profile
