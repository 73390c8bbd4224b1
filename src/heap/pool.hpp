// A node's pool of one size class: full batches on their way from a core that frees to one that
// allocates.
//
// Each place in the pool is empty, full, or held by the one thread that is copying to or from
// it. One word has a bit for "empty" and a bit for "full" per place, and a place is won by
// clearing its bit. With no links to follow there is no ABA, and a thread that stops while it
// holds a place keeps only that one.
#pragma once

#include <bit>

#include "heap/layout.hpp"

namespace hugeslab::heap {

class alignas(kCacheLine) Pool {
 public:
  static constexpr unsigned kMaxPlaces = 32;
  static constexpr unsigned kMaxBatch = 128;

  void lay_out(Layout& layout, unsigned places, unsigned batch) {
    batch_ = batch;
    blocks_ = layout.take<void*>(places * batch);
    state_.store((uint64_t{1} << places) - 1, std::memory_order_relaxed);
  }

  unsigned batch() const { return batch_; }
  bool is_empty() const { return state_.load(std::memory_order_relaxed) >> kFull == 0; }
  size_t cached_blocks() const {
    return std::popcount(state_.load(std::memory_order_relaxed) >> kFull) * size_t{batch_};
  }

  // `fill(void** batch)` returns whether it wrote a whole batch. False if it didn't, or no room.
  template <class Fill>
  bool put(Fill fill) {
    return turn(kEmpty, kFull, fill);
  }

  // `use(void** batch)` returns whether it took the whole batch. False if it didn't, or none.
  template <class Use>
  bool get(Use use) {
    return turn(kFull, kEmpty, use);
  }

  // Hints. A pool is idle once sweeps have passed it a few times since any core last asked for its
  // class. It is then offered no more batches, and the sweeps empty it.
  bool is_idle() const { return sweeps_ >= kSweepsUntilIdle; }
  void note_sweep() {
    if (!is_idle() && !is_empty()) sweeps_.bump();
  }
  void note_demand() {
    if (sweeps_ != 0) sweeps_ = 0;
  }

 private:
  friend class Validator;
  static constexpr unsigned kEmpty = 0;  // where each half of the state starts
  static constexpr unsigned kFull = kMaxPlaces;
  static constexpr unsigned kSweepsUntilIdle = 3;

  // Acquire and release hand the place, and the blocks' contents, from one holder to the next.
  template <class Copy>
  bool turn(unsigned from, unsigned to, Copy copy) {
    uint64_t state = state_.load(std::memory_order_relaxed);
    unsigned place = 0;
    uint32_t candidates = 0;
    do {
      candidates = static_cast<uint32_t>(state >> from);
      if (candidates == 0) return false;
      place = std::countr_zero(candidates);
    } while (!state_.compare_exchange_weak(state, state ^ uint64_t{1} << (from + place),
                                           std::memory_order_acquire, std::memory_order_relaxed));
    const bool copied = copy(blocks_ + place * batch_);
    HUGESLAB_ASSERT((state_.load() >> place & (uint64_t{1} << kFull | 1)) == 0);
    state_.fetch_or(uint64_t{1} << ((copied ? to : from) + place), std::memory_order_release);
    if (const uint32_t others = candidates & (candidates - 1); others != 0) {
      prefetch(std::countr_zero(others));
    }
    return copied;
  }

  // In a long series of puts or gets, each place is cold.
  void prefetch(unsigned place) const {
    for (size_t at = 0; at < batch_; at += kCacheLine / sizeof(void*)) {
      __builtin_prefetch(blocks_ + place * batch_ + at);
    }
  }

  std::atomic<uint64_t> state_;
  void** blocks_;
  unsigned batch_;
  Relaxed<unsigned> sweeps_;
};

}  // namespace hugeslab::heap
