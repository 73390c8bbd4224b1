// The copy of one arena that a child gets: where it is made, and how it takes the arena's place.
#pragma once

#include "fork/guard.hpp"

namespace hugeslab::fork {

// From the clone until install() the child has no heap, and a parent in a handover must not touch
// its own. An arena's settings may be blocks of a heap, so this keeps what it needs itself.
class Copy {
 public:
  // Gets the memory: a fresh instance under children = "lease". Throws Error.
  explicit Copy(Arena& arena);
  // For an heir: on this instance, or in ordinary memory if it has no file. It needs no settle().
  Copy(Arena& arena, const lease::Instance& instance);
  Copy(const Copy&) = delete;
  ~Copy();

  // One node's range of the arena.
  struct Part {
    std::span<char> range;
    size_t offset;           // in the instance, the view and the copy
    size_t free_map_offset;  // from the start of the range
  };
  std::span<const Part> parts() const { return {parts_, part_count_}; }
  size_t bytes() const { return bytes_; }

  // A bit for each free slab of a part's page, as the memory at `source` has it.
  static uint32_t free_slabs(const Part& part, const char* source, size_t page);
  // Copies the other slabs of that page.
  void fill_page(const Part& part, const char* source, size_t page, uint32_t free) const;
  // Takes the faults that fill() would, as far as can be told while other threads run.
  void fault_in() const;
  // All slabs in use, from the arena itself. False if some can't be read.
  bool fill() const;

  // In the child: moves the copy to the arena's address.
  bool install();
  // Then, once every copy is installed: makes the Arena describe it. Throws Error.
  void settle();

  Arena& arena;
  char* const view;  // Guard::view

 private:
  void lease_instance();
  void lay_out();
  void map(const lease::Instance& instance);
  void map_anonymous();
  template <class Visit>
  void for_each_used(Visit visit) const;

  Part parts_[heap::Heap::kMaxNodes] = {};
  size_t part_count_ = 0;
  size_t bytes_ = 0;
  char* staging_ = nullptr;
  lease::Instance instance_;
  char fallback_[sizeof Arena::fallback] = {};
};

}  // namespace hugeslab::fork
