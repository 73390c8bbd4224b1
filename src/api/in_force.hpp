// A program may define malloc, free, calloc and realloc itself, and still get this library by a
// preload that it inherits. Then the functions that glibc, libstdc++ and their users take to be
// made of those four must call the program's.
#pragma once

#include <cstdlib>

#include "api/blocks.hpp"

namespace hugeslab::api {

// What the linker has bound the public name to, which the compiler would take for our definition.
template <class Function>
[[gnu::always_inline]] inline Function* in_force(Function* function) {
  asm("" : "+r"(function));
  return function;
}

// Whether malloc's blocks are another allocator's. Those of a wrapper that passes calls on are not.
bool malloc_is_foreign() noexcept;

inline bool is_foreign(const void* block) { return malloc_is_foreign() && !process::owns(block); }

// From the program's malloc. Its aligned_alloc may be ours, since it need not define that.
inline void* allocate_foreign(size_t size, size_t alignment) {
  size = std::max<size_t>(size, 1);
  if (alignment <= heap::kMinAlignment) return in_force(std::malloc)(size);
  return size > PTRDIFF_MAX ? nullptr
                            : in_force(std::aligned_alloc)(alignment, round_up(size, alignment));
}

[[gnu::noinline]] inline void release_derived_slowly(void* block) noexcept {
  is_foreign(block) ? in_force(std::free)(block) : release_slowly(block);
}

// release(), for a block that may have come from the program's malloc.
[[gnu::always_inline]] inline void release_derived(void* block) noexcept {
  if (!kChecked && process::malloc_arena.heap.try_release(block)) [[likely]]
    return;
  release_derived_slowly(block);
}

}  // namespace hugeslab::api
