// Defines only the four functions that glibc asks of a replacement. Whatever is made of those must
// end up in them, though hugeslab is preloaded and defines it too.
#include <malloc.h>

#include <cerrno>
#include <cstring>
#include <new>
#include <string>

#include "expect.h"

extern "C" {
[[gnu::weak]] void free_sized(void* block, size_t size);
[[gnu::weak]] void free_aligned_sized(void* block, size_t alignment, size_t size);
[[gnu::weak]] void cfree(void* block);
[[gnu::weak]] void* mallocx(size_t size, int flags);
[[gnu::weak]] void* rallocx(void* block, size_t size, int flags);
[[gnu::weak]] size_t nallocx(size_t size, int flags);
[[gnu::weak]] void dallocx(void* block, int flags);
[[gnu::weak]] void sdallocx(void* block, size_t size, int flags);
}

namespace {

alignas(16) char heap[16 * MIB];
size_t used;
const void* last_freed;

bool is_own(const void* block) { return block >= heap && block < heap + sizeof heap; }

template <class Allocate, class Release>
void expect_both_ends(Allocate allocate, Release release) {
  void* const block = allocate();
  const volatile uintptr_t address = reinterpret_cast<uintptr_t>(block);
  EXPECT(is_own(block));
  release(block);
  EXPECT(reinterpret_cast<uintptr_t>(last_freed) == address);
}

void derived_functions() {
  const auto plain = [] { return malloc(40); };
  expect_both_ends(plain, [](void* block) { free_sized(block, 40); });
  expect_both_ends(plain, [](void* block) { free_aligned_sized(block, 8, 40); });
  expect_both_ends(plain, cfree);
  expect_both_ends(plain, [](void* block) { sdallocx(block, 40, 0); });
  expect_both_ends([] { return mallocx(40, 0x40); }, [](void* block) { dallocx(block, 0); });
  expect_both_ends([] { return rallocx(malloc(10), 40, 0); }, free);
  expect_both_ends([] { return operator new(40); }, [](void* block) { operator delete(block); });
  expect_both_ends([] { return operator new(0); },
                   [](void* block) { operator delete(block, 0UL); });
  expect_both_ends([] { return operator new[](2 * MIB, std::nothrow); },
                   [](void* block) { operator delete[](block); });
  EXPECT(is_own(std::string(100, 'x').data()));
  EXPECT(operator new(sizeof heap, std::nothrow) == nullptr);

  const auto* const text = static_cast<char*>(reallocarray(strdup("kept"), 100, 8));
  EXPECT(is_own(text) && strcmp(text, "kept") == 0);
  // Nobody may be told of bytes that this malloc did not give.
  EXPECT(nallocx(33, 0) == 33 && malloc_usable_size(malloc(33)) <= 33);
}

// It has no aligned_alloc, so these are hugeslab's. That many also start its heap.
void aligned_blocks() {
  for (int round = 0; round < 10000; ++round) {
    void* const block = operator new(1000, std::align_val_t{256});
    EXPECT(!is_own(block) && reinterpret_cast<uintptr_t>(block) % 256 == 0);
    operator delete(block, std::align_val_t{256});
  }
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

void* malloc(size_t size) noexcept {
  if (size > sizeof heap - used - 16) return nullptr;
  void* const block = heap + used;
  used += size / 16 * 16 + 16;
  return block;
}

void free(void* block) noexcept {
  EXPECT(block == nullptr || is_own(block));
  last_freed = block;
}

void* calloc(size_t count, size_t size) noexcept { return malloc(count * size); }

void* realloc(void* block, size_t size) noexcept {
  EXPECT(block == nullptr || is_own(block));
  return block != nullptr ? memmove(malloc(size), block, size) : malloc(size);
}
}
#pragma GCC visibility pop

int main() {
  derived_functions();
  aligned_blocks();
  derived_functions();
}
