// Memory for calls that come before there is a heap: other libraries' constructors and their
// threads, the TOML parser, and whatever wraps open() and read(). Its blocks are zeroed.
#pragma once

#include <cstddef>

namespace hugeslab::process::bootstrap {

void* allocate(size_t size, size_t alignment);
// The block is one that it contains.
void release(void* block);

bool contains(const void* block);
size_t usable_size(const void* block);

// Of the first blocks, which are never reused.
size_t used_bytes();

}  // namespace hugeslab::process::bootstrap
