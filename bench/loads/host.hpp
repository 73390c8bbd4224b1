// The harness's dealings with the kernel and with the driver. None of them uses the heap much.
#pragma once

#include <cstddef>
#include <span>

namespace hugeslab::bench {

// Says why and exits, from any thread.
[[noreturn]] void fail(const char* why);

// Keeps this thread, and those it starts, on the last `count` CPUs that the process was given.
// Returns how many that is.
unsigned use_cpus(unsigned count);
// Keeps this thread on one CPU, counted from the last.
void pin(unsigned index);

// Zeroed, filled memory from outside the allocator under test. It lasts until exit.
void* map_scratch(size_t bytes);

template <class T>
std::span<T> scratch(size_t count) {
  return {static_cast<T*>(map_scratch(count * sizeof(T))), count};
}

// The most that was ever resident, without the scratch memory.
size_t peak_resident_bytes();

// Prints a line, then waits for one, so that the driver can look at the process meanwhile.
void hold(const char* line);

}  // namespace hugeslab::bench
