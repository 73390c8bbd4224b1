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
  using Place = std::atomic<void*>;

  // In slabs, for each shelf.
  static constexpr auto kLengths = [] {
    std::array<uint16_t, (step_shift(kMaxCachedSlabs) + 2) * kLargeSteps> lengths = {};
    size_t slabs = 0;
    for (uint16_t& length : lengths) length = slabs = slabs_for(slabs * kSlabSize + 1);
    return lengths;
  }();
  static_assert(kLengths.back() == kMaxCachedSlabs);

  // Here and below, `slabs` is a result of slabs_for(). Release and acquire hand the block's
  // contents and its header from its last owner to its next.
  bool put(void* block, size_t slabs) {
    if (slabs > kMaxCachedSlabs) return false;
    slabs_.add(slabs);  // first, so that a taker never brings it below zero
    for (Place& place : shelf(slabs)) {
      void* held = place.load(std::memory_order_relaxed);
      if (held == nullptr && place.compare_exchange_strong(held, block, std::memory_order_release))
        return true;
    }
    slabs_.subtract(slabs);
    return false;
  }

  void* take(size_t slabs) {
    if (slabs > kMaxCachedSlabs) return nullptr;
    for (Place& place : shelf(slabs)) {
      if (void* block = place.load(std::memory_order_relaxed); win(place, block)) return block;
    }
    return nullptr;
  }

  // Any block. The places take turns, so a length that is no longer asked for leaves in time.
  void* take_next() {
    const size_t hand = hand_;
    for (size_t step = 1; step <= std::size(places_) && slabs_ != 0; ++step) {
      Place& place = places_[(hand + step) % std::size(places_)];
      if (void* block = place.load(std::memory_order_relaxed); win(place, block)) {
        hand_ = hand + step;
        return block;
      }
    }
    return nullptr;
  }

  // Calls `give(block)` for each that starts in so many slabs from `start`. False if none does.
  template <class Give>
  bool evict(const void* start, size_t slabs, Give give) {
    const auto from = reinterpret_cast<uintptr_t>(start);
    bool any = false;
    for (Place& place : places_) {
      void* const block = place.load(std::memory_order_relaxed);
      const auto at = reinterpret_cast<uintptr_t>(block);
      if (at < from || (at - from) / kSlabSize >= slabs || !win(place, block)) continue;
      give(block);
      any = true;
    }
    return any;
  }

  // Too high while blocks come and go.
  size_t slabs() const { return slabs_; }

  // Shelf after shelf, for the validator and for readers in other processes.
  std::span<const Place> places() const { return places_; }

 private:
  std::span<Place, kPlaces> shelf(size_t slabs) {
    const size_t index = ((slabs - 1) >> step_shift(slabs)) + step_shift(slabs) * kLargeSteps;
    return std::span<Place, kPlaces>(&places_[index * kPlaces], kPlaces);
  }

  bool win(Place& place, void* block) {
    if (block == nullptr ||
        !place.compare_exchange_strong(block, nullptr, std::memory_order_acquire))
      return false;
    slabs_.subtract(kLengths[(&place - places_) / kPlaces]);
    return true;
  }

  alignas(kCacheLine) Place places_[kLengths.size() * kPlaces];
  Relaxed<size_t> slabs_;
  Relaxed<size_t> hand_;
};

}  // namespace hugeslab::heap
