// Between the bits of one word of a run, and the addresses of their blocks.
#pragma once

#include <span>

#include "heap/size_class.hpp"

namespace hugeslab::heap {

// Writes `count` consecutive blocks downwards from `end`, as a stack holds them.
inline void list_row(char* first, size_t size, size_t count, void** end) {
  char* block = first + count * size;
  for (void*& slot : std::span(end - count, count)) slot = block -= size;
}

// The same for the blocks that `bits` stand for. Returns how many.
inline size_t list_blocks(char* first, size_t size, uint64_t bits, void** end) {
  const unsigned skipped = std::countr_zero(bits);
  if (const uint64_t row = bits >> skipped; (row & (row + 1)) == 0) {
    list_row(first + skipped * size, size, std::bit_width(row), end);
    return std::bit_width(row);
  }
  void** slot = end;
  for (; bits != 0; bits &= bits - 1) *--slot = first + std::countr_zero(bits) * size;
  return end - slot;
}

// Whether each block lies `step` bytes after the one before it.
inline bool is_row(std::span<void* const> blocks, uintptr_t step) {
  auto expected = reinterpret_cast<uintptr_t>(blocks[0]);
  if (reinterpret_cast<uintptr_t>(blocks.back()) != expected + (blocks.size() - 1) * step)
    return false;
  uintptr_t differences = 0;
  for (void* block : blocks) {
    differences |= reinterpret_cast<uintptr_t>(block) ^ expected;
    expected += step;
  }
  return differences == 0;
}

struct Gathered {
  uint64_t bits;  // zero if one of them starts no block, or is there twice
  size_t count;
};

// The leading blocks that are among the `count` from `first`. There are at least two, and the
// caller has checked the first.
inline Gathered gather(std::span<void* const> blocks, const char* first, SizeClass shape,
                       size_t count) {
  const auto offset = [&](size_t at) {
    return reinterpret_cast<uintptr_t>(blocks[at]) - reinterpret_cast<uintptr_t>(first);
  };
  // Blocks that are freed in the order in which they came, or in reverse, need no arithmetic.
  const size_t index = shape.index_of(offset(0));
  const bool ascends = offset(1) > offset(0);
  size_t at = std::min(blocks.size(), ascends ? count - index : index + 1);
  if (!is_row(blocks.first(at), ascends ? shape.size : -uintptr_t{shape.size})) at = 1;
  uint64_t bits = ~uint64_t{0} >> -at % 64 << (ascends ? index : index + 1 - at);

  uint64_t faults = 0;
  for (; at < blocks.size() && offset(at) < count * shape.size; ++at) {
    const uint64_t bit = uint64_t{1} << shape.index_of(offset(at));
    faults |= shape.misfit(offset(at)) | (bits & bit);
    bits |= bit;
  }
  return {faults == 0 ? bits : 0, at};
}

}  // namespace hugeslab::heap
