#include "report/report.hpp"

#include <algorithm>
#include <bit>
#include <charconv>

#include "heap/size_class.hpp"
#include "os/error.hpp"

namespace hugeslab::report {
namespace {

using heap::kSlabSize;
using heap::kSlabsPerSuperSlab;

template <size_t kSize>
std::string text(const char (&field)[kSize]) {
  return {field, strnlen(field, kSize)};
}

const Block& block_at(Memory& memory, uint64_t address) {
  const Header& header = memory.at(reinterpret_cast<const Header*>(address));
  require(std::memcmp(header.magic, kMagic, sizeof kMagic) == 0);
  const Block* block = nullptr;
  if (header.version == kVersion && header.size == sizeof(Block)) {
    block = &memory.at(reinterpret_cast<const Block*>(address));
  }
  if (block == nullptr || block->heap_shape != Insides::shape()) {
    throw Error("its library has another statistics layout than hugeslab " HUGESLAB_VERSION
                ". Restart the process on this version, or use the hugeslab command that came "
                "with its library.",
                EPROTO);
  }
  require(block->arena_count <= kMaxArenas);
  return *block;
}

std::span<const ArenaRecord> arenas_of(const Block& block) {
  return {block.arenas, block.arena_count};
}

// Follows a zone's SuperSlabs from the lowest.
class ZoneSurvey {
 public:
  ZoneSurvey(uint64_t boundary_bytes, std::span<Core> cores)
      : boundary_bytes_(boundary_bytes), cores_(cores) {}

  void operator()(const SuperSlab& each) {
    const bool at_boundary = boundary_bytes_ != 0 && each.index * kHugePage % boundary_bytes_ == 0;
    if (at_boundary || each.index != next_) stretch_ = 0;
    next_ = each.index + 1;
    for (unsigned slab = 0; slab < kSlabsPerSuperSlab; ++slab) {
      stretch_ = (each.free_slabs >> slab & 1) != 0 ? stretch_ + kSlabSize : 0;
      longest_stretch = std::max(longest_stretch, stretch_);
    }
    const int free = std::popcount(each.free_slabs);
    occupancy.push_back(kSlabsPerSuperSlab - free);
    free_bytes += free * kSlabSize;

    if (!each.home_of) return;
    const auto core = std::ranges::lower_bound(cores_, *each.home_of, {}, &Core::cpu);
    if (core == cores_.end() || core->cpu != each.home_of) return;
    core->home_bytes += kHugePage;
    core->home_free_bytes += free * kSlabSize;
  }

  std::vector<uint8_t> occupancy;
  uint64_t free_bytes = 0;       // of free slabs
  uint64_t longest_stretch = 0;  // of free slabs, in bytes

 private:
  uint64_t boundary_bytes_;
  std::span<Core> cores_;
  uint64_t stretch_ = 0;
  size_t next_ = 0;
};

// Also adds its cores, and its share of each class.
void add_node(Arena& arena, const Insides& heap, size_t index, uint64_t boundary_bytes) {
  Node node = {totals(heap, index, arena.classes), heap.id(index), heap.address(index), {}, {}};
  std::vector<Core> cores;
  for (const CoreCounts& counts : heap.cores(index)) cores.push_back({counts, node.id});

  ZoneSurvey in_arena(boundary_bytes, cores);
  ZoneSurvey in_growth(0, cores);
  heap.for_each_super_slab(index, Insides::kArena, std::ref(in_arena));
  if (node.grown_bytes != 0) heap.for_each_super_slab(index, Insides::kGrowth, std::ref(in_growth));
  node.room_bytes = in_arena.free_bytes;
  node.occupancy = std::move(in_arena.occupancy);
  node.grown_occupancy = std::move(in_growth.occupancy);
  node.largest_free_run_bytes =
      Insides::largest_block_in(std::max(in_arena.longest_stretch, in_growth.longest_stretch));

  arena.total += node;
  arena.nodes.push_back(std::move(node));
  arena.cores.insert(arena.cores.end(), cores.begin(), cores.end());
}

}  // namespace

Arena read(Memory memory, const ArenaRecord& record) {
  Arena arena;
  arena.name = text(record.name);
  arena.config_path = text(record.config_path);
  arena.backing = text(record.backing);
  arena.chosen_backing = text(record.chosen_backing);
  arena.fallback = text(record.fallback);
  arena.front = text(record.front);
  arena.when_full = text(record.when_full);
  arena.serves_malloc = record.serves_malloc != 0;
  arena.is_child = record.is_child != 0;
  arena.shared_inode = record.shared_inode;
  arena.page_size = record.page_size;
  arena.history = history(memory, record);
  arena.classes.resize(Insides::class_count());
  const Insides heap(memory, record.heap);
  for (size_t node = 0; node < heap.node_count(); ++node) {
    add_node(arena, heap, node, record.boundary_bytes);
  }
  std::ranges::sort(arena.cores, {}, &Core::cpu);
  return arena;
}

std::optional<uint64_t> find_block(std::string_view maps) {
  const std::string name = std::string(" /memfd:") + kMarker;
  const size_t at = maps.find(name);
  if (at == std::string_view::npos) return std::nullopt;
  maps.remove_prefix(at + name.size());
  uint64_t address = 0;
  if (std::from_chars(maps.data(), maps.data() + maps.size(), address, 16).ec != std::errc()) {
    return std::nullopt;
  }
  return address;
}

Report read(const Reader& reader, uint64_t address) {
  Memory memory(reader);
  const Block& block = block_at(memory, address);
  Report report = {text(block.library_version), {}};
  for (const ArenaRecord& record : arenas_of(block)) {
    report.arenas.push_back(read(memory.afresh(), record));
  }
  return report;
}

uint64_t find_profile(const Reader& reader, uint64_t block) {
  Memory memory(reader);
  return reinterpret_cast<uintptr_t>(block_at(memory, block).profile);
}

std::vector<Run> read_runs(const Reader& reader, uint64_t block,
                           std::span<const uint64_t> addresses) {
  Memory memory(reader);
  std::vector<Run> runs(addresses.size());
  for (const ArenaRecord& record : arenas_of(block_at(memory, block))) {
    const Insides heap(memory, record.heap);
    for (size_t index = 0; index < runs.size(); ++index) {
      if (const auto run = heap.run_at(addresses[index])) runs[index] = *run;
    }
  }
  return runs;
}

}  // namespace hugeslab::report
