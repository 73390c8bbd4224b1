#include "api/blocks.hpp"

#include <bit>
#include <cerrno>
#include <cstring>

namespace hugeslab::api {
namespace {

using process::malloc_arena;

// A block that creeps upwards gets headroom when it moves, which keeps the bytes copied linear in
// its final size. A small one is only rounded to a quarter of its doubling: programs keep many.
size_t headroom_for(size_t usable, size_t size) {
  if (size <= usable || size >= usable + usable / 2) return 0;
  return usable >= 16 * KiB ? size / 2 : -size & (std::bit_floor(size) / 4 - 1);
}

void* or_enomem(void* block) {
  if (block == nullptr) [[unlikely]]
    errno = ENOMEM;
  return block;
}

void* move(void* block, void* to, size_t bytes) {
  std::memcpy(to, block, bytes);
  release(block);
  return to;
}

[[gnu::noinline]] void* reallocate_slowly(void* block, size_t size, size_t alignment) {
  const size_t usable = process::usable_size(block);
  process::Arena* const arena = process::arena_of(block);
  const bool aligned = (reinterpret_cast<uintptr_t>(block) & (alignment - 1)) == 0;
  if (arena != nullptr && aligned && arena->heap.resize(block, size)) return block;

  const int saved_errno = errno;
  const heap::Request request = {
      .size = size, .alignment = alignment, .headroom = headroom_for(usable, size)};
  if (void* to = allocate(request, arena)) return move(block, to, std::min(size, usable));
  if (size > usable || !aligned) return nullptr;
  errno = saved_errno;  // shrinking works even in a full arena
  return block;
}

}  // namespace

void* allocate(const heap::Request& request, process::Arena* arena) noexcept {
  return or_enomem(arena != nullptr ? arena->heap.allocate(request) : process::allocate(request));
}

void* allocate_slowly(size_t size) noexcept {
  if (size <= heap::kMaxSmall && process::serving.load(std::memory_order_acquire)) [[likely]] {
    return or_enomem(malloc_arena.heap.allocate_small(heap::class_of(size)));
  }
  return allocate({.size = size});
}

void release_slowly(void* block) noexcept {
  if (block != nullptr) process::release(block);
}

size_t usable_size_slowly(const void* block) noexcept { return process::usable_size(block); }

void* reallocate(void* block, size_t size, size_t alignment) noexcept {
  heap::Heap& heap = malloc_arena.heap;
  if (const size_t usable = heap.try_usable_size(block);
      usable != 0 && alignment <= heap::kMinAlignment) {
    if (heap::suits_small(usable, size)) return block;
    if (void* to = nullptr; heap.try_allocate(size + headroom_for(usable, size), to)) {
      return move(block, to, std::min(size, usable));
    }
  }
  return reallocate_slowly(block, size, alignment);
}

}  // namespace hugeslab::api
