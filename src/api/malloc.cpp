// The C family. Where the standards leave a choice, it is glibc's.
#include <malloc.h>

#include <bit>
#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "api/in_force.hpp"
#include "os/memory.hpp"

using namespace hugeslab;

namespace {

void* fail(int code) {
  errno = code;
  return nullptr;
}

[[gnu::always_inline]] inline void* allocate_aligned(size_t alignment, size_t size) {
  if (void* block = nullptr; api::try_allocate_aligned(size, alignment, block)) [[likely]]
    return block;
  return api::allocate_aligned_slowly(size, alignment);
}

// Without the library call that std::has_single_bit is on plain x86-64.
bool is_power_of_two(size_t value) { return (value ^ (value - 1)) > value - 1; }

void* allocate_at_least_aligned(size_t alignment, size_t size) {
  if (alignment > SIZE_MAX / 2 + 1) return fail(EINVAL);
  return allocate_aligned(std::bit_ceil(alignment), size);
}

void* allocate_zeroed(size_t count, size_t size) {
  if (__builtin_mul_overflow(count, size, &size)) return fail(ENOMEM);
  void* block = nullptr;
  // The heap may know a way to clear a larger one without touching it.
  if (size < heap::kSlabSize && api::try_allocate(size, block)) return std::memset(block, 0, size);
  return api::allocate({.size = size, .zeroed = true});
}

void* resize(void* block, size_t size) {
  if (block == nullptr) return api::allocate(size);
  if (size != 0) return api::reallocate(block, size);
  api::release(block);
  return nullptr;
}

}  // namespace

extern "C" {

HUGESLAB_EXPORT [[gnu::aligned(64)]] void* malloc(size_t size) noexcept {
  return api::allocate(size);
}

HUGESLAB_EXPORT [[gnu::aligned(64)]] void free(void* block) noexcept { api::release(block); }

// Those two under names that nothing can replace.
[[gnu::alias("malloc"), gnu::malloc, gnu::alloc_size(1)]] static void* own_malloc(
    size_t size) noexcept;
[[gnu::alias("free")]] static void own_free(void* block) noexcept;

[[gnu::always_inline]] static inline void release_sized(void* block, size_t size) {
  if (auto* const chosen = api::in_force(free); chosen != own_free) [[unlikely]]
    return chosen(block);
  api::expect_size(block, size);
  api::release(block);
}

HUGESLAB_EXPORT void free_sized(void* block, size_t size) noexcept { release_sized(block, size); }

HUGESLAB_EXPORT void free_aligned_sized(void* block, size_t, size_t size) noexcept {
  release_sized(block, size);
}

HUGESLAB_EXPORT void* calloc(size_t count, size_t size) noexcept {
  return allocate_zeroed(count, size);
}

HUGESLAB_EXPORT void* realloc(void* block, size_t size) noexcept { return resize(block, size); }

HUGESLAB_EXPORT void* reallocarray(void* block, size_t count, size_t size) noexcept {
  return __builtin_mul_overflow(count, size, &size) ? fail(ENOMEM)
                                                    : api::in_force(realloc)(block, size);
}

HUGESLAB_EXPORT int posix_memalign(void** out, size_t alignment, size_t size) noexcept {
  if (alignment < sizeof(void*) || !is_power_of_two(alignment)) return EINVAL;
  void* const block = allocate_aligned(alignment, size);
  if (block == nullptr) return ENOMEM;
  *out = block;
  return 0;
}

HUGESLAB_EXPORT void* aligned_alloc(size_t alignment, size_t size) noexcept {
  return is_power_of_two(alignment) ? allocate_aligned(alignment, size) : fail(EINVAL);
}

HUGESLAB_EXPORT void* memalign(size_t alignment, size_t size) noexcept {
  return allocate_at_least_aligned(alignment, size);
}

HUGESLAB_EXPORT void* valloc(size_t size) noexcept {
  return allocate_aligned(os::page_size(), size);
}

HUGESLAB_EXPORT void* pvalloc(size_t size) noexcept {
  if (size > PTRDIFF_MAX) return fail(ENOMEM);
  return allocate_aligned(os::page_size(), round_up(size, os::page_size()));
}

HUGESLAB_EXPORT size_t malloc_usable_size(void* block) noexcept {
  if (block == nullptr) return 0;
  const size_t size = api::kChecked ? 0 : process::malloc_arena.heap.try_usable_size(block);
  return size != 0 || api::is_foreign(block) ? size : api::usable_size_slowly(block);
}

// Programs that wrap some of the family call these for the real thing. Their blocks must be ours.
HUGESLAB_EXPORT void* __libc_malloc(size_t size) noexcept { return api::allocate(size); }
HUGESLAB_EXPORT void __libc_free(void* block) noexcept { api::release(block); }
HUGESLAB_EXPORT void* __libc_realloc(void* block, size_t size) noexcept {
  return resize(block, size);
}
HUGESLAB_EXPORT void* __libc_calloc(size_t count, size_t size) noexcept {
  return allocate_zeroed(count, size);
}
HUGESLAB_EXPORT void* __libc_memalign(size_t alignment, size_t size) noexcept {
  return allocate_at_least_aligned(alignment, size);
}

// For programs linked before glibc 2.26.
HUGESLAB_EXPORT void cfree(void* block) noexcept { api::in_force(free)(block); }

}  // extern "C"

// Another address proves nothing: it may be a wrapper's, or a stub's in a program that is not
// position-independent.
bool api::malloc_is_foreign() noexcept {
  enum class Verdict { kUnknown, kOurs, kForeign };
  static constinit std::atomic<Verdict> verdict = Verdict::kUnknown;
  if (in_force(malloc) == own_malloc) [[likely]]
    return false;
  if (verdict == Verdict::kUnknown) {
    void* const probe = in_force(malloc)(1);
    if (probe != nullptr) verdict = process::owns(probe) ? Verdict::kOurs : Verdict::kForeign;
    in_force(free)(probe);
  }
  return verdict == Verdict::kForeign;
}
