// What the files behind hugeslab.h share. That header exports what it declares.
#pragma once

#include <hugeslab/hugeslab.h>

#include <cerrno>
#include <cstring>

#include "api/blocks.hpp"
#include "api/startup.hpp"

namespace hugeslab::api {

// A handle is the address of the process's Arena.
inline hugeslab_arena* handle_of(process::Arena* arena) {
  return reinterpret_cast<hugeslab_arena*>(arena);
}
inline process::Arena* arena_at(hugeslab_arena* handle) {
  return reinterpret_cast<process::Arena*>(handle);
}
inline const process::Arena* arena_at(const hugeslab_arena* handle) {
  return reinterpret_cast<const process::Arena*>(handle);
}

template <class Result>
[[gnu::cold]] Result fail(int code, Result result) {
  errno = code;
  return result;
}

// Starts the malloc arena if a constructor asks before ours has run.
bool serves_malloc();

// To the caller's buffer, or to the log if there is none.
void explain(const char* text, char* why, size_t why_size);

// The fast paths of blocks.hpp, for any arena.
[[gnu::always_inline]] inline void* allocate_from(process::Arena& arena, size_t size,
                                                  size_t alignment = heap::kMinAlignment) {
  // A power of two up to a slab has a class of just that size, whose blocks are so aligned.
  const bool aligned = alignment <= heap::kMinAlignment ||
                       (std::has_single_bit(size) && alignment <= size && size <= heap::kSlabSize);
  void* block = nullptr;
  if (aligned && try_allocate(arena.heap, size, size, block)) [[likely]]
    return block;
  return allocate({.size = size, .alignment = std::max(alignment, heap::kMinAlignment)}, &arena);
}

[[gnu::always_inline]] inline void release_to(process::Arena& arena, void* block) {
  const process::Call call(&arena);
  if (kChecked || !arena.heap.try_release(block)) [[unlikely]]
    release_slowly(block);
}

// An array of the caller's structs, which may be of an older or a newer version than ours.
template <class Row>
class Rows {
 public:
  Rows(Row* rows, size_t row_size, size_t capacity)
      : rows_(reinterpret_cast<char*>(rows)), row_size_(row_size), capacity_(capacity) {}

  bool valid() const { return capacity_ == 0 || (rows_ != nullptr && row_size_ != 0); }

  // Rows past the capacity are only counted.
  void add(const Row& row) {
    if (count_ < capacity_) {
      char* const place = rows_ + count_ * row_size_;
      std::memset(place, 0, row_size_);
      std::memcpy(place, &row, std::min(row_size_, sizeof row));
    }
    ++count_;
  }
  int count() const { return static_cast<int>(count_); }

 private:
  char* rows_;
  size_t row_size_;
  size_t capacity_;
  size_t count_ = 0;
};

}  // namespace hugeslab::api
