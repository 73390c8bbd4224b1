// What a heap's own structs say, in terms that outlast them. insides.cpp is the only part of the
// report that knows how the heap counts. The heap runs on meanwhile, so counts need not agree.
#pragma once

#include <optional>

#include "report/layout.hpp"
#include "report/memory.hpp"

namespace hugeslab::heap {
class Node;
}

namespace hugeslab::report {

inline constexpr size_t kMaxClasses = 104;

// Of a size class, in one node.
struct ClassCounts {
  uint64_t size = 0;
  uint64_t blocks = 0;  // live or cached
  uint64_t cached_blocks = 0;
  uint64_t peak_blocks = 0;
  uint64_t run_bytes = 0;
};

struct CoreCounts {
  unsigned cpu = 0;
  uint64_t cached_bytes = 0;
  uint64_t refills = 0;
  uint64_t flushes = 0;
};

struct SuperSlab {
  size_t index = 0;                 // in its zone
  uint32_t free_slabs = 0;          // a bit for each
  std::optional<unsigned> home_of;  // the last CPU to open a run there
};

// A run of small blocks. Those in fronts and pools count as used.
struct Run {
  uint64_t block_size = 0;
  uint64_t blocks = 0;
  uint64_t free_blocks = 0;
};

// Nodes go by their index. For a heap of this process, only cores() allocates.
class Insides {
 public:
  enum Zone { kArena, kGrowth };

  // Differs between most builds whose heaps differ.
  static uint64_t shape();
  static size_t class_count();
  // What a stretch of free slabs can hold, along with every smaller block.
  static uint64_t largest_block_in(uint64_t stretch_bytes);

  Insides(Memory& memory, const heap::Heap* heap);

  // Only the figures that the heap counts.
  History history() const;

  size_t node_count() const;
  unsigned id(size_t node) const;
  uint64_t address(size_t node) const;
  // Without the figures that follow from the classes or the SuperSlabs.
  Totals totals(size_t node) const;
  // As many as fit, from the class of index `first`.
  void classes(size_t node, size_t first, std::span<ClassCounts> out) const;
  // Those that have a front, in the order of their CPUs.
  std::vector<CoreCounts> cores(size_t node) const;
  // Those that are mapped, from the lowest.
  void for_each_super_slab(size_t node, Zone zone,
                           const std::function<void(const SuperSlab&)>& use) const;

  // Nothing unless a run of this heap holds that address.
  std::optional<Run> run_at(uint64_t address) const;

 private:
  const heap::Node& node_at(size_t index) const;
  void for_each_front(size_t node, auto use) const;

  Memory& memory_;
  const heap::Heap& heap_;
};

}  // namespace hugeslab::report
