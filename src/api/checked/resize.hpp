// What xallocx needs of the checked library, beside blocks.hpp.
#pragma once

#include <cstddef>

namespace hugeslab::api::checked {

// Gives the block exactly that size, if it can where it is. It always can shrink.
bool resize_in_place(void* block, size_t size) noexcept;

}  // namespace hugeslab::api::checked
