#include "api/blocks.hpp"

#include <bit>
#include <cerrno>
#include <cstring>

#include "api/heir.hpp"
#include "api/new_failure.hpp"
#include "api/sampling.hpp"
#include "api/startup.hpp"
#include "process/bootstrap.hpp"

namespace hugeslab::api {
namespace {

using process::malloc_arena;

// A block that creeps upwards gets headroom when it moves, which keeps the bytes copied linear in
// its final size. A small one is only rounded to a quarter of its doubling: programs keep many.
size_t headroom_for(size_t usable, size_t size) {
  if (size <= usable || size >= usable + usable / 2) return 0;
  return usable >= 16 * KiB ? size / 2 : -size & (std::bit_floor(size) / 4 - 1);
}

[[gnu::cold]] void* out_of_memory(size_t size, size_t alignment) {
  if (may_exceed_arena) return process::bootstrap::allocate(size, alignment);
  errno = ENOMEM;
  return nullptr;
}

void* move(void* block, void* to, size_t bytes) {
  std::memcpy(to, block, bytes);
  release(block);
  return to;
}

[[gnu::noinline]] void* reallocate_slowly(void* block, size_t size, size_t alignment) {
  const size_t usable = process::usable_size(block);
  process::Arena* const arena = process::arena_of(block);
  const process::Call call(arena);
  const bool aligned = (reinterpret_cast<uintptr_t>(block) & (alignment - 1)) == 0;
  const auto stays = [&] {
    if (arena == nullptr || !aligned) return false;
    arena->marks.forget(block, usable, size);
    if (!arena->heap.resize(block, size)) return false;
    note_resize(block, size, usable);
    return true;
  };
  // A large block can be cut only to whole tiles, and would stay out of the fronts.
  const bool turns_small = usable > heap::kMaxSmall && size <= heap::kMaxSmall / 2;
  if (!turns_small && stays()) return block;

  const int saved_errno = errno;
  const heap::Request request = {
      .size = size, .alignment = alignment, .headroom = headroom_for(usable, size)};
  if (void* to = allocate(request, arena)) {
    if (arena == nullptr) return move(block, to, std::min(size, usable));
    arena->heap.move_out(to, block, std::min(size, usable));
    release(block);
    return to;
  }
  if (size > usable || !aligned) return nullptr;
  errno = saved_errno;  // shrinking works even in a full arena
  stays();
  return block;
}

}  // namespace

void* allocate(const heap::Request& request, process::Arena* arena) noexcept {
  const process::Call call(arena);
  void* block = arena != nullptr ? arena->heap.allocate(request) : allocate_for_malloc(request);
  note_allocation(block, request.size);
  block = assign_owner(block, arena);
  return block != nullptr ? block : out_of_memory(request.size, request.alignment);
}

void* allocate_slowly(size_t size) noexcept {
  if (size <= heap::kMaxSmall && process::serving.load(std::memory_order_acquire)) [[likely]] {
    inherit_if_due();
    void* block = malloc_arena.heap.allocate_small(size);
    note_allocation(block, size);
    block = assign_owner(block);
    return block != nullptr ? block : out_of_memory(size, heap::kMinAlignment);
  }
  return allocate({.size = size});
}

void* allocate_aligned_slowly(size_t size, size_t alignment) noexcept {
  const unsigned tag = heap::tag_for(size, alignment);
  void* block = nullptr;
  if (tag != heap::kLargeTag && alignment < process::kPageAligned &&
      try_allocate_class(malloc_arena.heap, size, tag, block)) {
    return block;
  }
  return allocate({.size = size, .alignment = std::max(alignment, heap::kMinAlignment)});
}

void release_slowly(void* block) noexcept {
  if (block == nullptr) return;
  note_release(block);
  const bool plain = process::serving.load(std::memory_order_acquire) && malloc_arena.marks.empty();
  if (!plain || !malloc_arena.heap.release(block)) process::release(block);
}

size_t usable_size_slowly(const void* block) noexcept { return process::usable_size(block); }

void* reallocate(void* block, size_t size, size_t alignment) noexcept {
  heap::Heap& heap = malloc_arena.heap;
  if (const size_t usable = heap.try_usable_size(block);
      usable != 0 && alignment <= heap::kMinAlignment) {
    if (heap::suits_small(usable, size)) {
      if (profile::is_on()) [[unlikely]]
        profile::resize(block, size);
      return block;
    }
    if (void* to = nullptr;
        owners::current == 0 && try_allocate(heap, size, size + headroom_for(usable, size), to)) {
      return move(block, to, std::min(size, usable));
    }
  }
  return reallocate_slowly(block, size, alignment);
}

}  // namespace hugeslab::api
