// How much a front may hold, and what it should let go. This moves no block.
//
// A stack's limit doubles when the stack runs dry, within the front's budget. It falls when the
// blocks are of no use, because each of them may keep a whole run from retiring: while scattered
// blocks only come back, as when a structure is torn down, and when a sweep finds that the stack
// has stood still.
//
// Threads may be preempted in here, so every change of a limit is a compare-and-swap.
#pragma once

#include "heap/front.hpp"
#include "heap/pool.hpp"
#include "heap/zone.hpp"

namespace hugeslab::heap {

// For one class of a front, and one visit to a slow path.
class FrontPolicy {
 public:
  // Scattered blocks leave a few at a time, while as many wait for their runs to be prefetched.
  static constexpr size_t kScatteredWindow = 2 * Zone::kEffort;
  // The most blocks of a refill or a flush.
  static constexpr size_t kMaxStep = 2 * Pool::kMaxBatch;

  FrontPolicy(Front& front, unsigned tag, size_t batch, size_t budget)
      : front_(front), class_(front.classes[tag]), tag_(tag), batch_(batch), budget_(budget) {}

  // Returns how many blocks to get.
  size_t before_refill();

  // Only blocks that another core has taken go to the pool. A core's own go back to their runs,
  // from which they come out again in the order of their addresses.
  bool feeds_pool() const { return class_.feeds_pool; }
  void before_feeding_pool() { raise_limit(batch_); }

  // How many blocks a flush should look at, the one that found no room included.
  size_t flush_window() const {
    return std::max(class_.is_scattered ? 0 : step(class_.flushed), kScatteredWindow);
  }
  // `shrinking`: memory is going back to the kernel, which one cached block would prevent.
  void after_flush(const Zone::Given& given, bool shrinking);
  void keep_none() { lower_limit(0); }

  // Counts a visit to the runs.
  static bool is_sweep_due(Front& front) { return front.visits.bump() % kVisitsPerSweep == 0; }
  // The sweep visits the classes in turn, and stays with an idle one until it has nothing left.
  static unsigned next_to_sweep(Front& front);
  bool is_idle();
  void after_sweep();

 private:
  static constexpr unsigned kVisitsPerSweep = 2;

  // A batch, or two in a long series.
  size_t step(size_t series) const { return series < 4 * batch_ ? batch_ : 2 * batch_; }
  void raise_limit(size_t wanted);
  void lower_limit(size_t kept);

  Front& front_;
  Front::Class& class_;
  unsigned tag_;
  size_t batch_;
  size_t budget_;
};

}  // namespace hugeslab::heap
