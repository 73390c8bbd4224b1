// A node's fronts, and how much each may cache. A CPU takes a seat when it first needs a front, so
// one that never runs the program costs a few bytes.
#pragma once

#include "heap/front.hpp"

namespace hugeslab::heap {

class Seats {
 public:
  // The first `reserved` fronts lie in the metadata, as far as a sixteenth of the arena allows.
  // If `may_cut`, later ones are cut from the zones; otherwise there are no more.
  void lay_out(Layout& layout, size_t arena_bytes, size_t count, size_t reserved, bool may_cut);

  // For a CPU of that member. Null if no seat is free, or there is no room for its front.
  Front* take(Node& node, unsigned member, unsigned cpu);
  // Its front must be empty. It stays as it is, for the next to take the seat.
  void vacate(size_t seat) { members_[seat].store(0); }
  void vacate(const Front& front);

  size_t count() const { return count_; }
  bool is_taken_by(size_t seat, unsigned member) const { return members_[seat] == member + 1; }
  // A bit for each member that has a seat.
  uint64_t members() const;
  // Null until it has been built.
  Front* front(size_t seat) const { return fronts_[seat].load(std::memory_order_acquire); }
  // For readers in other processes.
  const std::atomic<uint8_t>* member_table() const { return members_; }
  const std::atomic<Front*>* front_table() const { return fronts_; }
  // Zero for a front in the metadata.
  size_t tiles_cut_for(size_t seat) const;

  // What a front's limits may add up to, of a budget for all and of the free bytes.
  ptrdiff_t share_of(const Front& front, size_t budget, size_t free) const;
  void set_room(Front& front, unsigned tag, size_t blocks);
  ptrdiff_t granted() const { return granted_; }

  Relaxed<size_t> cut_tiles;

 private:
  unsigned shrink_of(size_t seat) const;
  Front* build(Node& node, size_t seat);

  std::atomic<uint8_t>* members_ = nullptr;  // + 1, or 0 for a free seat
  std::atomic<Front*>* fronts_ = nullptr;
  char** places_ = nullptr;  // of the reserved ones
  size_t count_ = 0;
  size_t reserved_ = 0;
  size_t arena_bytes_ = 0;
  Relaxed<size_t> taken_;       // the most seats that have been in use
  Relaxed<ptrdiff_t> granted_;  // to all fronts; a race or a death may take it below zero
};

// How many blocks the deepest stack of a class holds. Those of tiny classes take a whole run.
constexpr size_t full_depth(unsigned tag) {
  const SizeClass& shape = kClasses[tag];
  return std::clamp<size_t>(2 * shape.blocks, std::clamp<size_t>(4 * MiB / shape.size, 32, 128),
                            512);
}

}  // namespace hugeslab::heap
