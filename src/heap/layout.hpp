// What all of the heap's metadata is built from.
#pragma once

#include <atomic>
#include <cstdint>

#include "os/log.hpp"
#include "os/units.hpp"

// States an invariant where it changes. Checked in builds without optimisation, and on request.
#if defined(HUGESLAB_DEBUG) || !defined(__OPTIMIZE__)
#define HUGESLAB_ASSERT(holds) \
  ((holds) ? void() : hugeslab::os::die("%s:%d: not so: %s", __FILE__, __LINE__, #holds))
#else
#define HUGESLAB_ASSERT(holds) static_cast<void>(sizeof(holds))
#endif

namespace hugeslab::heap {

inline constexpr size_t kNone = SIZE_MAX;

// Of all that a heap keeps in its arena. Processes that share one must agree on it.
inline constexpr unsigned kLayoutVersion = 1;

// Hands out consecutive arrays from zeroed memory. Zero is a valid state of all metadata, so
// nothing is written and no page is touched.
class Layout {
 public:
  explicit Layout(void* start) : next_(reinterpret_cast<uintptr_t>(start)) {}

  template <class T>
  T* take(size_t count, size_t alignment = kCacheLine) {
    const uintptr_t start = round_up(next_, alignment);
    next_ = start + count * sizeof(T);
    return reinterpret_cast<T*>(start);
  }

  char* end(size_t alignment) { return take<char>(0, alignment); }

 private:
  uintptr_t next_;
};

// A value that orders nothing else: a statistic, or a hint that is checked before it is trusted.
template <class T>
class Relaxed {
 public:
  operator T() const { return value_.load(std::memory_order_relaxed); }
  Relaxed& operator=(T value) {
    value_.store(value, std::memory_order_relaxed);
    return *this;
  }

  T exchange(T value) { return value_.exchange(value, std::memory_order_relaxed); }
  bool replace(T from, T to) {
    return value_.compare_exchange_strong(from, to, std::memory_order_relaxed);
  }
  T add(T amount) { return value_.fetch_add(amount, std::memory_order_relaxed) + amount; }
  void subtract(T amount) { value_.fetch_sub(amount, std::memory_order_relaxed); }
  // These two come before whatever the caller looks at next.
  void set_bits(T bits) { value_.fetch_or(bits); }
  void clear_bits(T bits) { value_.fetch_and(~bits); }

  // For a high-water mark. Two threads that raise it at once may leave the lower value.
  void raise(T value) {
    if (value > *this) *this = value;
  }

  // No locked instruction: for values of one core, where a rare lost update does no harm.
  T bump(T amount = 1) {
    const T value = *this + amount;
    *this = value;
    return value;
  }

 private:
  std::atomic<T> value_{};
};

}  // namespace hugeslab::heap
