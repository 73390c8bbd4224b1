// An arena's most recently freed blocks, poisoned and held back from reuse. A block that leaves
// with its poison disturbed was written after it was freed.
//
// It takes no lock, so a fork may catch it at any point. It lives in its arena, so that a child's
// copy of the two is of the same moment.
#pragma once

#include "api/checked/header.hpp"
#include "process/arena.hpp"

namespace hugeslab::api::checked {

class Quarantine {
 public:
  // Null until one is opened, and again in a child that has left the arena's heap behind.
  static Quarantine* of(const process::Arena& arena);
  // Gives the arena one, if it has none and has the room.
  static void open(process::Arena& arena);

  // Takes a block that is marked as freed. False if it is too large to hold.
  bool admit(Header& header);
  void empty();

 private:
  // With the fields below, one slab.
  static constexpr size_t kPlaces = heap::kSlabSize / sizeof(void*) - 3;

  explicit Quarantine(size_t budget) : budget_(budget) {}

  // Puts the newcomer, which may be null, in the oldest place, and releases what was there.
  void rotate(Header* newcomer);
  void discharge(Header& header);

  const size_t budget_;
  heap::Relaxed<size_t> bytes_;
  heap::Relaxed<size_t> turn_;
  std::atomic<Header*> places_[kPlaces] = {};
};

}  // namespace hugeslab::api::checked
