// Call only those members of the heap's structs that follow no pointer: see Memory.
#include "report/insides.hpp"

#include "heap/heap.hpp"

namespace hugeslab::report {

using heap::kClasses;
using heap::kLastClass;
using heap::kSlabSize;
using heap::kTileSize;

static_assert(kLastClass <= kMaxClasses);

namespace {

// The bits of 32 units, which for slabs is a SuperSlab.
uint32_t half_word(std::span<const heap::FreeMap::Word> words, size_t index) {
  require(index / 2 < words.size());
  return words[index / 2].load(std::memory_order_relaxed) >> index % 2 * 32;
}

std::optional<Run> run_in(Memory memory, const heap::Zone& zone, size_t tile) {
  const unsigned tag = memory.at(zone.tags() + tile) & ~heap::kWatched;
  if (!heap::is_small(tag)) return std::nullopt;
  const size_t first = less(tile, memory.at(zone.offsets() + tile));
  Run run = {kClasses[tag].size, memory.at(&zone.runs()[first]).blocks, 0};
  require(run.blocks <= heap::kMaxBlocksPerRun);
  for (size_t index = 0; index * 64 < run.blocks; ++index) {
    run.free_blocks += std::popcount(memory.at(&zone.runs().word(first, index)).load());
  }
  return run;
}

}  // namespace

uint64_t Insides::shape() {
  uint64_t shape = 0;
  for (const size_t size : {sizeof(heap::Heap), sizeof(heap::Node), sizeof(heap::Front)}) {
    shape = shape * 1000003 + size;
  }
  for (const heap::SizeClass& each : kClasses) shape = shape * 1000003 + each.size;
  return shape;
}

size_t Insides::class_count() { return kLastClass; }

// A small block needs room for a whole run of its class.
uint64_t Insides::largest_block_in(uint64_t stretch_bytes) {
  if (stretch_bytes > heap::kMaxSmall) return stretch_bytes;
  unsigned tag = 0;
  while (tag < kLastClass && kClasses[tag + 1].tiles.in_slabs * kTileSize <= stretch_bytes) ++tag;
  return kClasses[tag].size;
}

Insides::Insides(Memory& memory, const heap::Heap* heap) : memory_(memory), heap_(memory.at(heap)) {
  require(node_count() <= heap::Heap::kMaxNodes && heap_.fronts().all().size() <= kMaxCpus);
}

const heap::Node& Insides::node_at(size_t index) const { return memory_.at(heap_.nodes()[index]); }

// Calls use(cpu, front).
void Insides::for_each_front(size_t node, auto use) const {
  const auto table = heap_.fronts().all();
  unsigned cpu = 0;
  for (const heap::Front* const address : memory_.at(table.data(), table.size())) {
    if (address != nullptr) {
      const heap::Front& front = memory_.at(address);
      if (front.node == heap_.nodes()[node]) use(cpu, front);
    }
    ++cpu;
  }
}

History Insides::history() const {
  const heap::Events& events = heap_.events;
  return {.growths = events.growths.count,
          .first_growth_time = static_cast<uint64_t>(events.growths.first),
          .last_growth_time = static_cast<uint64_t>(events.growths.last),
          .failed_allocations = events.failures.count,
          .first_failure_time = static_cast<uint64_t>(events.failures.first),
          .last_failure_time = static_cast<uint64_t>(events.failures.last),
          .drains = events.drains};
}

size_t Insides::node_count() const { return heap_.nodes().size(); }

unsigned Insides::id(size_t node) const { return node_at(node).id; }

uint64_t Insides::address(size_t node) const {
  return reinterpret_cast<uintptr_t>(node_at(node).arena.address_of(0));
}

Totals Insides::totals(size_t index) const {
  const heap::Node& node = node_at(index);
  const heap::Usage& usage = node.usage;
  const size_t used_slabs = node.metadata_slabs + usage.slabs[heap::Usage::kArena];
  Totals totals = {.arena_bytes = node.arena.slab_count() * kSlabSize,
                   .grown_bytes = node.growth.bytes(),
                   .metadata_bytes = node.metadata_slabs * kSlabSize,
                   .peak_bytes = node.metadata_slabs * kSlabSize + usage.peak_tiles * kTileSize,
                   .room_bytes = less(node.arena.slab_count(), used_slabs) * kSlabSize,
                   .large_blocks = usage.large_blocks,
                   .remote_spills = node.spills,
                   .active_bytes = usage.tiles() * kTileSize,
                   .grown_reach_bytes = node.growth.extent()};
  for_each_front(index, [&](unsigned, const heap::Front& front) {
    totals.refills += front.refills;
    totals.flushes += front.flushes;
  });
  return totals;
}

// The slow paths count what leaves the runs, and the caches say how much of that they hold.
void Insides::classes(size_t index, size_t first, std::span<ClassCounts> out) const {
  const heap::Node& node = node_at(index);
  for (size_t at = 0; at < out.size(); ++at) {
    const unsigned tag = 1 + first + at;
    const heap::Usage::Class& used = node.usage.classes[tag];
    out[at] = {.size = kClasses[tag].size,
               .blocks = used.blocks,
               .cached_blocks = node.pools[tag].cached_blocks(),
               .peak_blocks = used.peak_blocks,
               .run_bytes = used.tiles * kTileSize};
  }
  for_each_front(index, [&](unsigned, const heap::Front& front) {
    for (size_t at = 0; at < out.size(); ++at) out[at].cached_blocks += front.count(1 + first + at);
  });
}

std::vector<CoreCounts> Insides::cores(size_t node) const {
  std::vector<CoreCounts> cores;
  for_each_front(node, [&](unsigned cpu, const heap::Front& front) {
    CoreCounts core = {.cpu = cpu, .refills = front.refills, .flushes = front.flushes};
    for (unsigned tag = 1; tag <= kLastClass; ++tag) {
      core.cached_bytes += front.count(tag) * kClasses[tag].size;
    }
    cores.push_back(core);
  });
  return cores;
}

void Insides::for_each_super_slab(size_t index, Zone which,
                                  const std::function<void(const SuperSlab&)>& use) const {
  const heap::Node& node = node_at(index);
  const heap::Zone& zone = which == kArena ? node.arena : node.growth.zone;
  const auto words_of = [&](const heap::FreeMap& map) {
    return memory_.at(map.words().data(), map.words().size());
  };
  const auto free = words_of(zone.space.slabs());
  const auto homes = memory_.at(zone.space.homes(), zone.slab_count() / heap::kSlabsPerSuperSlab);
  const auto vacant = which == kGrowth ? words_of(node.growth.vacant()) : free.first(0);
  for (size_t at = 0; at < homes.size(); ++at) {
    if (which == kGrowth && (half_word(vacant, at / 32) >> at % 32 & 1) != 0) continue;
    const unsigned home = homes[at] & ~heap::Space::kLivedIn;
    use({at, half_word(free, at), home != 0 ? std::optional(home - 1) : std::nullopt});
  }
}

std::optional<Run> Insides::run_at(uint64_t address) const {
  const auto* const block = reinterpret_cast<const void*>(address);
  for (size_t index = 0; index < node_count(); ++index) {
    if (const heap::Zone* const zone = node_at(index).zone_of(block)) {
      return run_in(memory_.afresh(), *zone, zone->tile_of(block));
    }
  }
  return std::nullopt;
}

}  // namespace hugeslab::report
