// The one derivation of a heap's figures, for `hugeslab status` and for the process itself.
// Inside a process it allocates nothing, and costs the same whatever the arena's size.
// The heap runs on meanwhile, so figures can be off by a few batches.
#pragma once

#include "report/insides.hpp"

namespace hugeslab::report {

struct ClassTotals {
  ClassTotals& operator+=(const ClassTotals& other);

  uint64_t block_bytes() const { return live_bytes + cached_bytes; }
  uint64_t run_bytes() const { return block_bytes() + free_bytes; }

  uint64_t size = 0;
  uint64_t live_bytes = 0;
  uint64_t cached_bytes = 0;
  uint64_t free_bytes = 0;  // within its runs
  uint64_t peak_bytes = 0;  // of live + cached
};

// All but the largest free run. Also adds the node's share of each class to `classes`, if any.
Totals totals(const Insides& heap, size_t node, std::span<ClassTotals> classes = {});
History history(Memory& memory, const ArenaRecord& arena);

// Of a heap in this process. These leave room_bytes at zero.
Totals totals(const heap::Heap& heap);
ClassTotals totals(const heap::Heap& heap, unsigned tag);
// Unlike the rest, this looks at each SuperSlab of the arena.
uint64_t room_bytes(const heap::Heap& heap);

}  // namespace hugeslab::report
