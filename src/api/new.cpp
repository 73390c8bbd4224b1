// Every form of new and delete. Four do the work. The others call those four by their public
// names, as the standard says, so that a program which replaces only the four gets them all.
#include <new>

#include "api/in_force.hpp"
#include "api/new_failure.hpp"

// Weak, so that a replacement also links against the static library.
#define HUGESLAB_REPLACEABLE HUGESLAB_EXPORT [[gnu::weak]]

using namespace hugeslab;
using std::align_val_t;
using std::nothrow_t;

namespace {

void* allocate_slowly(size_t size, size_t alignment) {
  if (api::malloc_is_foreign()) [[unlikely]]
    return api::allocate_foreign(size, alignment);
  return alignment <= heap::kMinAlignment ? api::allocate_slowly(size)
                                          : api::allocate_aligned_slowly(size, alignment);
}

[[gnu::noinline]] void* allocate_or_throw(size_t size, size_t alignment) {
  while (true) {
    if (void* const block = allocate_slowly(size, alignment)) return block;
    api::handle_new_failure();
  }
}

template <class New>
void* or_null(New attempt) noexcept {
  try {
    return attempt();
  } catch (...) {
    return nullptr;
  }
}

}  // namespace

HUGESLAB_REPLACEABLE [[gnu::aligned(64)]] void* operator new(size_t size) {
  void* block = nullptr;
  if (api::try_allocate(size, block)) [[likely]]
    return block;
  return allocate_or_throw(size, heap::kMinAlignment);
}
HUGESLAB_REPLACEABLE [[gnu::aligned(64)]] void* operator new(size_t size, align_val_t alignment) {
  void* block = nullptr;
  if (api::try_allocate_aligned(size, static_cast<size_t>(alignment), block)) [[likely]]
    return block;
  return allocate_or_throw(size, static_cast<size_t>(alignment));
}
HUGESLAB_REPLACEABLE [[gnu::aligned(64)]] void operator delete(void* block) noexcept {
  api::release_derived(block);
}
HUGESLAB_REPLACEABLE [[gnu::aligned(64)]] void operator delete(void* block, align_val_t) noexcept {
  api::release_derived(block);
}

// Those two under names that nothing can replace.
[[gnu::alias("_ZdlPv")]] static void own_delete(void* block) noexcept;
[[gnu::alias("_ZdlPvSt11align_val_t")]] static void own_delete(void* block, align_val_t) noexcept;

// For the sized forms, which compilers emit by default: the public name's work without the jump to
// it, if that name is ours.
template <class... Alignment>
[[gnu::always_inline]] static inline void delete_unsized(void* block, Alignment... alignment) {
  using Delete = void (*)(void*, Alignment...) noexcept;
  const Delete chosen = api::in_force(static_cast<Delete>(operator delete));
  if (chosen != static_cast<Delete>(own_delete)) [[unlikely]]
    return chosen(block, alignment...);
  api::release_derived(block);
}

HUGESLAB_REPLACEABLE void* operator new[](size_t size) { return operator new(size); }
HUGESLAB_REPLACEABLE void* operator new[](size_t size, align_val_t alignment) {
  return operator new(size, alignment);
}
HUGESLAB_REPLACEABLE void* operator new(size_t size, const nothrow_t&) noexcept {
  return or_null([&] { return operator new(size); });
}
HUGESLAB_REPLACEABLE void* operator new[](size_t size, const nothrow_t&) noexcept {
  return or_null([&] { return operator new[](size); });
}
HUGESLAB_REPLACEABLE void* operator new(size_t size, align_val_t alignment,
                                        const nothrow_t&) noexcept {
  return or_null([&] { return operator new(size, alignment); });
}
HUGESLAB_REPLACEABLE void* operator new[](size_t size, align_val_t alignment,
                                          const nothrow_t&) noexcept {
  return or_null([&] { return operator new[](size, alignment); });
}

HUGESLAB_REPLACEABLE void operator delete[](void* block) noexcept { operator delete(block); }
HUGESLAB_REPLACEABLE void operator delete[](void* block, align_val_t alignment) noexcept {
  operator delete(block, alignment);
}
HUGESLAB_REPLACEABLE void operator delete(void* block, const nothrow_t&) noexcept {
  operator delete(block);
}
HUGESLAB_REPLACEABLE void operator delete[](void* block, const nothrow_t&) noexcept {
  operator delete[](block);
}
HUGESLAB_REPLACEABLE void operator delete(void* block, align_val_t alignment,
                                          const nothrow_t&) noexcept {
  operator delete(block, alignment);
}
HUGESLAB_REPLACEABLE void operator delete[](void* block, align_val_t alignment,
                                            const nothrow_t&) noexcept {
  operator delete[](block, alignment);
}

HUGESLAB_REPLACEABLE [[gnu::aligned(64)]] void operator delete(void* block, size_t size) noexcept {
  api::expect_size(block, size);
  delete_unsized(block);
}
HUGESLAB_REPLACEABLE void operator delete[](void* block, size_t size) noexcept {
  api::expect_size(block, size);
  operator delete[](block);
}
HUGESLAB_REPLACEABLE [[gnu::aligned(64)]] void operator delete(void* block, size_t size,
                                                               align_val_t alignment) noexcept {
  api::expect_size(block, size);
  delete_unsized(block, alignment);
}
HUGESLAB_REPLACEABLE void operator delete[](void* block, size_t size,
                                            align_val_t alignment) noexcept {
  api::expect_size(block, size);
  operator delete[](block, alignment);
}
