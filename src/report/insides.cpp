// Call only those members of the heap's structs that follow no pointer: see Memory.
#include "report/insides.hpp"

#include <numeric>

#include "heap/heap.hpp"

namespace hugeslab::report {

using heap::kClasses;
using heap::kLastClass;
using heap::kSlabSize;
using heap::kTileSize;

static_assert(kLastClass <= kMaxClasses);

namespace {

uint64_t flushes_of(const heap::Front& front) {
  return std::accumulate(std::begin(front.marked), std::end(front.marked), uint64_t{front.flushes});
}

std::optional<Run> run_in(Memory memory, const heap::Zone& zone, size_t tile) {
  const unsigned tag = memory.at(zone.tags() + tile).get();
  if (!heap::is_small(tag)) return std::nullopt;
  const size_t first = less(tile, memory.at(zone.records() + tile).back / sizeof(heap::Record));
  const heap::Record& record = memory.at(zone.records() + first);
  require(record.blocks <= heap::kMaxBlocksPerRun);
  const heap::Marks marks = zone.marks_of(first, record);
  const auto copy = memory.at(marks.first_line(), marks.lines());
  return Run{kClasses[tag].size, record.blocks,
             marks.in(const_cast<heap::ByteLine*>(copy.data())).count()};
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

// Not all of a large block's tiles are usable, and a small one needs only those that hold it.
uint64_t Insides::largest_block_in(uint64_t stretch_bytes) {
  const size_t tiles = stretch_bytes / kTileSize;
  const size_t large = tiles == 0 ? 0 : heap::large_size((tiles - 1) | 1, true);
  if (large > heap::kMaxSmall) return large;
  size_t size = 0;
  while (size < heap::kMaxSmall && heap::rounded_size(size + 1) <= stretch_bytes)
    size = heap::rounded_size(size + 1);
  return size;
}

Insides::Insides(Memory& memory, const heap::Heap* heap) : memory_(memory), heap_(memory.at(heap)) {
  require(node_count() <= heap::Heap::kMaxNodes);
}

const heap::Node& Insides::node_at(size_t index) const { return memory_.at(heap_.nodes()[index]); }

// Calls use(front, whether a live process has it). One that was given up still has its counts.
void Insides::for_each_front(size_t node, auto use) const {
  const heap::Seats& seats = node_at(node).seats;
  const auto members = memory_.at(seats.member_table(), seats.count());
  const auto fronts = memory_.at(seats.front_table(), seats.count());
  for (size_t seat = 0; seat < fronts.size(); ++seat) {
    if (const heap::Front* const front = fronts[seat]) use(memory_.at(front), members[seat] != 0);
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
  return reinterpret_cast<uintptr_t>(node_at(node).arena.start_of(0));
}

Totals Insides::totals(size_t index) const {
  const heap::Node& node = node_at(index);
  const heap::Usage& usage = node.usage;
  // Fronts that were cut from the zones are metadata too.
  const size_t cut = node.seats.cut_tiles * kTileSize;
  const size_t never_mapped = less(node.growth.top_start(), node.growth.bottom_end());
  Totals totals = {
      .arena_bytes = node.arena.tile_count() * kTileSize,
      .grown_bytes = node.growth.bytes(),
      .metadata_bytes = node.metadata_slabs * kSlabSize + cut,
      .peak_bytes = node.metadata_slabs * kSlabSize + usage.peak_tiles * kTileSize,
      .large_blocks = usage.classes[heap::kLargeTag].blocks,
      .remote_spills = node.spills,
      .active_bytes = less(usage.tiles() * kTileSize, cut),
      .grown_reach_bytes = node.growth.zone.tile_count() * kTileSize - never_mapped * kHugePage};
  for_each_front(index, [&](const heap::Front& front, bool) {
    totals.large_blocks += front.out[heap::kLargeTag];
    totals.refills += front.refills;
    totals.flushes += flushes_of(front);
  });
  // See large_count(). No block may use the room that it has set aside for its colour.
  const auto at_least_zero = [](uint64_t half) { return uint64_t(std::max(int32_t(half), 0)); };
  totals.active_bytes =
      less(totals.active_bytes, at_least_zero(totals.large_blocks >> 32) * kTileSize);
  totals.large_blocks = at_least_zero(totals.large_blocks);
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
               .peak_blocks = used.peak_tiles * kClasses[tag].blocks / kClasses[tag].tiles,
               .run_bytes = used.tiles * kTileSize};
  }
  for_each_front(index, [&](const heap::Front& front, bool) {
    for (unsigned tag = first + 1; ClassCounts & counts : out) {
      counts.blocks += front.out[tag] - front.marked[tag];
      counts.cached_blocks += front.count(tag++);
    }
  });
}

// In a shared arena, each process has a front of its own on a CPU.
std::vector<CoreCounts> Insides::cores(size_t node) const {
  std::map<unsigned, CoreCounts> by_cpu;
  for_each_front(node, [&](const heap::Front& front, bool taken) {
    if (!taken) return;
    CoreCounts& core = by_cpu[front.cpu];
    core.cpu = front.cpu;
    core.refills += front.refills;
    core.flushes += flushes_of(front);
    for (unsigned tag = 1; tag <= kLastClass; ++tag)
      core.cached_bytes += front.count(tag) * kClasses[tag].size;
  });
  std::vector<CoreCounts> cores;
  cores.reserve(by_cpu.size());
  for (const auto& [cpu, core] : by_cpu) cores.push_back(core);
  return cores;
}

void Insides::for_each_super_slab(size_t index, Zone which,
                                  const std::function<void(const SuperSlab&)>& use) const {
  const heap::Node& node = node_at(index);
  const heap::Zone& zone = which == kArena ? node.arena : node.growth.zone;
  const size_t count = zone.tile_count() / heap::kTilesPerSuperSlab;
  const auto visit = [&](size_t from, size_t to) {
    constexpr size_t kWords = heap::kTilesPerSuperSlab / 64;
    require(from <= to && to <= count);
    const auto words =
        memory_.at(zone.space.map().words().data() + from * kWords, (to - from) * kWords);
    const auto homes = memory_.at(zone.homes() + from, to - from);
    const auto mapped = which == kGrowth ? memory_.at(node.growth.mapped() + from, to - from)
                                         : std::span<const heap::Relaxed<bool>>();
    for (size_t at = 0; at < homes.size(); ++at) {
      if (which == kGrowth && !mapped[at]) continue;
      const unsigned home = homes[at];
      use({from + at, heap::Space::free_slabs(words.data(), at),
           home != 0 ? std::optional(home - 1) : std::nullopt});
    }
  };
  if (which == kArena) return visit(0, count);
  visit(0, node.growth.bottom_end());
  visit(std::max(node.growth.top_start(), node.growth.bottom_end()), count);
}

std::optional<Run> Insides::run_at(uint64_t address) const {
  const auto* const block = reinterpret_cast<const void*>(address);
  for (size_t index = 0; index < node_count(); ++index) {
    for (const heap::Zone* zone : {&node_at(index).arena, &node_at(index).growth.zone}) {
      if (zone->contains(block)) return run_in(memory_.afresh(), *zone, zone->tile_of(block));
    }
  }
  return std::nullopt;
}

}  // namespace hugeslab::report
