// Statistics are derived: the slow paths count what leaves the slabs, and the caches say how much
// of that they hold. The fast paths count nothing.
#include "heap/heap.hpp"

namespace hugeslab::heap {

Totals Heap::totals() const {
  Totals totals;
  size_t out_bytes = 0;
  for (const Node* node : nodes()) {
    const Usage& usage = node->usage;
    for (unsigned tag = 1; tag <= kLastClass; ++tag) {
      out_bytes += usage.classes[tag].blocks.now * kClasses[tag].size;
      totals.cached_bytes += node->pools[tag].cached_blocks() * kClasses[tag].size;
    }
    totals.arena_bytes += node->arena.slab_count() * kSlabSize;
    totals.grown_bytes += node->growth.bytes();
    totals.metadata_bytes += node->metadata_slabs * kSlabSize;
    totals.slab_bytes += usage.slabs.now * kSlabSize;
    totals.peak_slab_bytes += usage.slabs.peak * kSlabSize;
    totals.large_bytes += usage.large_slabs * kSlabSize;
    totals.large_blocks += usage.large_blocks;
  }
  for (const Front* front : fronts_.all()) {
    for (unsigned tag = 1; tag <= kLastClass; ++tag) {
      totals.cached_bytes += front->count(tag) * kClasses[tag].size;
    }
  }
  totals.cached_bytes = std::min(totals.cached_bytes, out_bytes);
  totals.live_bytes = out_bytes - totals.cached_bytes + totals.large_bytes;
  return totals;
}

}  // namespace hugeslab::heap
