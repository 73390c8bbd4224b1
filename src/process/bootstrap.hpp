// Memory for calls that come before there is a heap: other libraries' constructors, the TOML
// parser, and whatever wraps open() and read(). Its blocks are zeroed, and never reused.
#pragma once

#include <cstddef>

namespace hugeslab::process::bootstrap {

void* allocate(size_t size, size_t alignment);

bool contains(const void* block);
size_t usable_size(const void* block);

size_t used_bytes();

}  // namespace hugeslab::process::bootstrap
