// What the entry points need of the checked library beside blocks.hpp, under `if constexpr`.
#pragma once

#include <cstddef>

namespace hugeslab::api::checked {

// Gives the block exactly that size, if it can where it is. It always can shrink.
bool resize_in_place(void* block, size_t size) noexcept;

// Checks the freed blocks that are being held back, and returns them to their heaps.
void empty_quarantines() noexcept;

}  // namespace hugeslab::api::checked
