// What every entry point is made of. blocks.cpp implements it for the release library, and the
// checked library has its own.
#pragma once

#include "api/owners.hpp"
#include "process/arenas.hpp"
#include "profile/sampler.hpp"

#define HUGESLAB_EXPORT [[gnu::visibility("default")]]

namespace hugeslab::api {

#ifdef HUGESLAB_CHECKED
inline constexpr bool kChecked = true;
#else
inline constexpr bool kChecked = false;
#endif

// On failure these return null and set errno. Without an arena: the one that serves malloc.
void* allocate(const heap::Request& request, process::Arena* arena = nullptr) noexcept;
void* allocate_slowly(size_t size) noexcept;
void* allocate_aligned_slowly(size_t size, size_t alignment) noexcept;
// The block is not null. It stays in its arena, and is untouched on failure.
void* reallocate(void* block, size_t size, size_t alignment = heap::kMinAlignment) noexcept;

// Takes null.
void release_slowly(void* block) noexcept;

size_t usable_size_slowly(const void* block) noexcept;

// Only the checked library defines this: it aborts unless the block was asked for with that size.
void check_size(const void* block, size_t size) noexcept;

// A block of that class for a request of `size`. Under the profiler the first attempt always
// misses, and the second is made unless a sample is due. So it is once a thread has been bound to a
// created arena, whose blocks the slow path must record.
[[gnu::always_inline]] inline bool try_allocate_class(heap::Heap& heap, size_t size, unsigned tag,
                                                      void*& block) {
  if (kChecked) return false;
  if (heap.try_allocate(tag, block)) [[likely]]
    return true;
  if (owners::current != 0) return false;
  return profile::try_unsampled(size, [&]() __attribute__((always_inline)) {
    return heap.try_allocate<heap::Path::kDiverted>(tag, block);
  });
}

[[gnu::always_inline]] inline bool try_allocate(heap::Heap& heap, size_t size, size_t room,
                                                void*& block) {
  return __builtin_expect(room <= heap::kMaxSmall, 1) &&
         try_allocate_class(heap, size, heap::class_of(room), block);
}

[[gnu::always_inline]] inline bool try_allocate(size_t size, void*& block) {
  return try_allocate(process::malloc_arena.heap, size, size, block);
}

// The fast paths: at most 25 instructions each, with no call, frame or atomic. A test pins them.
[[gnu::always_inline]] inline void* allocate(size_t size) noexcept {
  void* block = nullptr;
  if (try_allocate(size, block)) [[likely]]
    return block;
  return allocate_slowly(size);
}

// `alignment` is a power of two. A size of zero wraps around, and misses.
static_assert(heap::kQuicklyAligned <= process::kPageAligned, "which may go to another arena");
[[gnu::always_inline]] inline bool try_allocate_aligned(size_t size, size_t alignment,
                                                        void*& block) {
  return __builtin_expect(((size - 1) | alignment) < heap::kQuicklyAligned, 1) &&
         try_allocate_class(process::malloc_arena.heap, size,
                            heap::aligned_class_of(size, alignment), block);
}

[[gnu::always_inline]] inline void release(void* block) noexcept {
  if (!kChecked && process::malloc_arena.heap.try_release(block)) [[likely]]
    return;
  release_slowly(block);
}

// Redis asks this about every block, when it comes and when it goes.
[[gnu::always_inline]] inline size_t usable_size(const void* block) noexcept {
  const size_t size = kChecked ? 0 : process::malloc_arena.heap.try_usable_size(block);
  return size != 0 ? size : usable_size_slowly(block);
}

// The last step of an allocation. Returns the block, or frees it if the thread allocates for a
// created arena and there is no room to record that.
inline void* assign_owner(void* block, const process::Arena* arena = nullptr) noexcept {
  if (owners::current == 0 || block == nullptr) [[likely]]
    return block;
  if ((arena != nullptr && arena != &process::malloc_arena) || owners::record(block)) return block;
  release_slowly(block);
  return nullptr;
}

// The tag knows the size, so a caller's word for it is only something to check.
[[gnu::always_inline]] inline void expect_size(const void* block, size_t size) noexcept {
  if constexpr (kChecked) check_size(block, size);
}

}  // namespace hugeslab::api
