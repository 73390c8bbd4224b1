#include "report/totals.hpp"

#include <algorithm>
#include <array>
#include <bit>

#include "heap/size_class.hpp"

namespace hugeslab::report {
namespace {

// Counts are read at different moments, so one that is a sum of differences can be negative.
uint64_t at_least_zero(uint64_t sum) { return static_cast<int64_t>(sum) < 0 ? 0 : sum; }

ClassTotals derive(const ClassCounts& counts) {
  const uint64_t out = at_least_zero(counts.blocks) * counts.size;
  const uint64_t live = less(out, at_least_zero(counts.cached_blocks) * counts.size);
  return {.size = counts.size,
          .live_bytes = live,
          .cached_bytes = out - live,
          .free_bytes = less(counts.run_bytes, out),
          .peak_bytes = counts.peak_blocks * counts.size};
}

}  // namespace

Totals& Totals::operator+=(const Totals& other) {
#define HUGESLAB_ADD(name, kind, help) \
  name = Figure::kind == Figure::kLargest ? std::max(name, other.name) : (name) + other.name;
  HUGESLAB_NODE_FIGURES(HUGESLAB_ADD)
  return *this;
}

ClassTotals& ClassTotals::operator+=(const ClassTotals& other) {
  size = other.size;
  live_bytes += other.live_bytes;
  cached_bytes += other.cached_bytes;
  free_bytes += other.free_bytes;
  peak_bytes += other.peak_bytes;
  return *this;
}

Totals totals(const Insides& heap, size_t index, std::span<ClassTotals> classes) {
  std::array<ClassCounts, kMaxClasses> room;
  const std::span counts(room.data(), Insides::class_count());
  heap.classes(index, 0, counts);
  Totals node = heap.totals(index);
  uint64_t all_runs = 0;
  for (size_t at = 0; at < counts.size(); ++at) {
    const ClassTotals each = derive(counts[at]);
    node.live_bytes += each.live_bytes;
    node.cached_bytes += each.cached_bytes;
    all_runs += counts[at].run_bytes;
    if (at < classes.size()) classes[at] += each;
  }
  const uint64_t capacity = less(node.mapped_bytes(), node.metadata_bytes);
  node.active_bytes = std::min(node.active_bytes, capacity);
  node.large_bytes = node.large_blocks != 0 ? less(node.active_bytes, all_runs) : 0;
  node.live_bytes = std::min(node.live_bytes + node.large_bytes, node.active_bytes);
  node.cached_bytes = std::min(node.cached_bytes, capacity - node.live_bytes);
  node.free_bytes = capacity - node.live_bytes - node.cached_bytes;
  return node;
}

History history(Memory& memory, const ArenaRecord& arena) {
  History history = Insides(memory, arena.heap).history();
#define HUGESLAB_READ(name, kind, help) history.name = memory.at(arena.name);
  HUGESLAB_PROCESS_FIGURES(HUGESLAB_READ)
  return history;
}

Totals totals(const heap::Heap& heap) {
  Memory here;
  const Insides insides(here, &heap);
  Totals sum;
  for (size_t node = 0; node < insides.node_count(); ++node) sum += totals(insides, node);
  return sum;
}

ClassTotals totals(const heap::Heap& heap, unsigned tag) {
  Memory here;
  const Insides insides(here, &heap);
  ClassTotals sum;
  for (size_t node = 0; node < insides.node_count(); ++node) {
    ClassCounts counts;
    insides.classes(node, tag - 1, {&counts, 1});
    sum += derive(counts);
  }
  return sum;
}

uint64_t room_bytes(const heap::Heap& heap) {
  Memory here;
  const Insides insides(here, &heap);
  uint64_t slabs = 0;
  const auto count = [&](const SuperSlab& each) { slabs += std::popcount(each.free_slabs); };
  for (size_t node = 0; node < insides.node_count(); ++node) {
    insides.for_each_super_slab(node, Insides::kArena, std::ref(count));
  }
  return slabs * heap::kSlabSize;
}

}  // namespace hugeslab::report
