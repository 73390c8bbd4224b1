// hugeslab.h for C++17: arenas and regions as memory resources, and a standard allocator.
//
// What finds no room throws std::bad_alloc; other failures throw std::system_error. In a program
// built without exceptions, both abort.
#ifndef HUGESLAB_HUGESLAB_HPP
#define HUGESLAB_HUGESLAB_HPP

#include <hugeslab/hugeslab.h>

#include <cerrno>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <memory_resource>
#include <new>
#include <system_error>
#include <type_traits>
#include <vector>

namespace hugeslab {
namespace detail {

template <class Exception>
[[noreturn]] void fail(const Exception& exception) {
#ifdef __cpp_exceptions
  throw exception;
#else
  std::fprintf(stderr, "hugeslab: %s\n", exception.what());
  std::abort();
#endif
}

[[noreturn]] inline void fail_with_errno(const char* what) {
  fail(std::system_error(errno, std::generic_category(), what));
}

template <class T>
T* or_bad_alloc(T* block) {
  if (block == nullptr) fail(std::bad_alloc());
  return block;
}

}  // namespace detail

// A handle that is cheap to copy. Arenas are never closed.
class Arena {
 public:
  explicit Arena(hugeslab_arena* handle) noexcept : handle_(handle) {}

  static Arena open(const char* name) {
    char why[HUGESLAB_WHY_SIZE];
    hugeslab_arena* const handle = hugeslab_arena_open(name, why, sizeof why);
    if (handle == nullptr) detail::fail_with_errno(why);
    return Arena(handle);
  }

  static Arena of_malloc() {
    hugeslab_arena* const handle = hugeslab_malloc_arena();
    if (handle == nullptr) detail::fail_with_errno("another allocator serves malloc");
    return Arena(handle);
  }

  hugeslab_arena* get() const noexcept { return handle_; }

  // Of a shared arena: HUGESLAB_ROOT_SIZE bytes that start as zeros, the same for all holders.
  void* root() const {
    void* const bytes = hugeslab_arena_root(handle_);
    if (bytes == nullptr) detail::fail_with_errno("the arena is not shared");
    return bytes;
  }

  // std::free takes the block.
  [[nodiscard]] void* allocate(size_t size, size_t alignment = alignof(std::max_align_t)) const {
    return detail::or_bad_alloc(hugeslab_alloc_aligned(handle_, alignment, size));
  }

  std::vector<hugeslab_range> ranges() const {
    const int count = hugeslab_arena_ranges(handle_, nullptr, sizeof(hugeslab_range), 0);
    if (count < 0) detail::fail_with_errno("hugeslab_arena_ranges");
    std::vector<hugeslab_range> all(static_cast<size_t>(count));
    hugeslab_arena_ranges(handle_, all.data(), sizeof(hugeslab_range), all.size());
    return all;
  }

  // An index into ranges(), or -1.
  int range_of(const void* address) const noexcept { return hugeslab_range_of(handle_, address); }

  hugeslab_stats stats() const {
    hugeslab_stats figures;
    if (hugeslab_arena_stats(handle_, &figures, sizeof figures) != 0) {
      detail::fail_with_errno("hugeslab_arena_stats");
    }
    return figures;
  }

  friend bool operator==(Arena a, Arena b) noexcept { return a.handle_ == b.handle_; }
  friend bool operator!=(Arena a, Arena b) noexcept { return a.handle_ != b.handle_; }

 private:
  hugeslab_arena* handle_;
};

// Throws std::runtime_error unless the process is on the memory that it asked for.
inline void verify(unsigned checks = HUGESLAB_CHECK_ALL) {
  char why[HUGESLAB_WHY_SIZE];
  if (hugeslab_verify(checks, why, sizeof why) != 0) detail::fail(std::runtime_error(why));
}

// Readies the calling thread for its first request: see hugeslab_warm.
inline void warm(size_t stack_bytes = size_t{256} << 10) {
  if (hugeslab_warm(stack_bytes) != 0) detail::fail_with_errno("hugeslab_warm");
}

// A container takes its arena along when it is moved or swapped.
template <class T>
class Allocator {
 public:
  using value_type = T;
  using propagate_on_container_move_assignment = std::true_type;
  using propagate_on_container_swap = std::true_type;

  Allocator(Arena arena) noexcept : arena_(arena) {}
  template <class U>
  Allocator(const Allocator<U>& other) noexcept : arena_(other.arena()) {}

  [[nodiscard]] T* allocate(size_t count) {
    size_t size = 0;
    // NOLINTNEXTLINE(bugprone-sizeof-expression): T may be a pointer.
    if (__builtin_mul_overflow(count, sizeof(T), &size)) detail::fail(std::bad_array_new_length());
    return static_cast<T*>(arena_.allocate(size, alignof(T)));
  }
  void deallocate(T* block, size_t) noexcept { std::free(static_cast<void*>(block)); }

  Arena arena() const noexcept { return arena_; }

 private:
  Arena arena_;
};

template <class T, class U>
bool operator==(const Allocator<T>& a, const Allocator<U>& b) noexcept {
  return a.arena() == b.arena();
}
template <class T, class U>
bool operator!=(const Allocator<T>& a, const Allocator<U>& b) noexcept {
  return a.arena() != b.arena();
}

class ArenaResource final : public std::pmr::memory_resource {
 public:
  explicit ArenaResource(Arena arena) noexcept : arena_(arena) {}

  Arena arena() const noexcept { return arena_; }

 private:
  void* do_allocate(size_t size, size_t alignment) override {
    return arena_.allocate(size, alignment);
  }
  void do_deallocate(void* block, size_t, size_t) override { std::free(block); }
  bool do_is_equal(const memory_resource& other) const noexcept override {
#ifdef __cpp_rtti
    const auto* const resource = dynamic_cast<const ArenaResource*>(&other);
    return resource != nullptr && resource->arena_ == arena_;
#else
    return this == &other;
#endif
  }

  Arena arena_;
};

// Bump allocation, for one thread at a time. It runs no destructors.
class Region final : public std::pmr::memory_resource {
 public:
  using Mark = hugeslab_mark;

  explicit Region(Arena arena)
      : region_(detail::or_bad_alloc(hugeslab_region_create(arena.get()))) {}
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;
  ~Region() override { hugeslab_region_destroy(region_); }

  hugeslab_region* get() const noexcept { return region_; }

  Mark mark() const noexcept { return hugeslab_region_mark(region_); }
  void rewind(const Mark& to) {
    if (hugeslab_region_rewind(region_, to) != 0) {
      detail::fail_with_errno("the mark was dropped, or is of another region");
    }
  }
  void reset() noexcept { hugeslab_region_reset(region_); }

 private:
  void* do_allocate(size_t size, size_t alignment) override {
    return detail::or_bad_alloc(hugeslab_region_alloc_aligned(region_, alignment, size));
  }
  void do_deallocate(void*, size_t, size_t) override {}
  bool do_is_equal(const memory_resource& other) const noexcept override { return this == &other; }

  hugeslab_region* region_;
};

}  // namespace hugeslab

#endif
