// A node's freed large blocks, kept whole for the next request of their size. That spares both
// calls the free map, which all cores share.
//
// A place holds a block or null, and one atomic operation fills or empties it. The shelf says how
// long the block is, so a place that was emptied and filled again in between is as good as before.
#pragma once

#include <algorithm>
#include <span>

#include "heap/layout.hpp"
#include "heap/size_class.hpp"

namespace hugeslab::heap {

class LargeCache {
 public:
  static constexpr size_t kPlaces = kCacheLine / sizeof(void*);

  // Here and below, `slabs` is a result of slabs_for(). Release and acquire hand the block's
  // contents and its header from its last owner to its next.
  bool put(void* block, size_t slabs, size_t depth) {
    if (slabs > kMaxCachedSlabs) return false;
    for (Place& place : std::span(shelves_[shelf_of(slabs)], std::min(depth, kPlaces))) {
      void* held = place.load(std::memory_order_relaxed);
      if (held == nullptr && place.compare_exchange_strong(held, block, std::memory_order_release))
        return true;
    }
    return false;
  }

  void* take(size_t slabs) {
    if (slabs > kMaxCachedSlabs) return nullptr;
    for (Place& place : shelves_[shelf_of(slabs)]) {
      if (place.load(std::memory_order_relaxed) == nullptr) continue;
      if (void* block = place.exchange(nullptr, std::memory_order_acquire)) return block;
    }
    return nullptr;
  }

  // Calls `give(block)` for those that start from `from` and before `to`. False if there is none.
  template <class Give>
  bool evict(uintptr_t from, uintptr_t to, Give give) {
    bool any = false;
    for (auto& shelf : shelves_) {
      for (Place& place : shelf) {
        void* block = place.load(std::memory_order_relaxed);
        if (reinterpret_cast<uintptr_t>(block) - from >= to - from) continue;
        if (!place.compare_exchange_strong(block, nullptr, std::memory_order_acquire)) continue;
        give(block);
        any = true;
      }
    }
    return any;
  }

 private:
  friend class Validator;
  using Place = std::atomic<void*>;

  static constexpr size_t shelf_of(size_t slabs) {
    return ((slabs - 1) >> step_shift(slabs)) + step_shift(slabs) * kLargeSteps;
  }

  alignas(kCacheLine) Place shelves_[(step_shift(kMaxCachedSlabs) + 2) * kLargeSteps][kPlaces];
};

}  // namespace hugeslab::heap
