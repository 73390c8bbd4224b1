#include "api/blocks.hpp"

#include <cerrno>
#include <cstring>

namespace hugeslab::api {
namespace {

using process::malloc_arena;

// Below this, copying costs less than the memory that headroom would.
constexpr size_t kMinCreeping = 16 * KiB;

void* or_enomem(void* block) {
  if (block == nullptr) [[unlikely]]
    errno = ENOMEM;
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

size_t usable_size(const void* block) noexcept { return process::usable_size(block); }

void* reallocate(void* block, size_t size, size_t alignment) noexcept {
  const size_t usable = process::usable_size(block);
  process::Arena* const arena = process::arena_of(block);
  const bool aligned = (reinterpret_cast<uintptr_t>(block) & (alignment - 1)) == 0;
  if (arena != nullptr && aligned && arena->heap.resize(block, size)) return block;

  const int saved_errno = errno;
  // Headroom for a block that creeps upwards keeps the bytes copied linear in its final size.
  const bool creeping = size > usable && usable >= kMinCreeping && size < usable + usable / 2;
  const size_t headroom = creeping ? size / 2 : 0;
  void* moved = nullptr;
  if (arena != &malloc_arena || alignment > heap::kMinAlignment ||
      !malloc_arena.heap.try_allocate(size + headroom, moved)) {
    moved = allocate({.size = size, .alignment = alignment, .headroom = headroom}, arena);
  }
  if (moved == nullptr) {
    if (size > usable || !aligned) return nullptr;
    errno = saved_errno;  // shrinking works even in a full arena
    return block;
  }
  std::memcpy(moved, block, std::min(size, usable));
  release(block);
  return moved;
}

}  // namespace hugeslab::api
