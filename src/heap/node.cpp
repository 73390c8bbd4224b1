#include "heap/node.hpp"

#include <cstring>
#include <new>
#include <string>

#include "os/error.hpp"

namespace hugeslab::heap {
namespace {

constexpr size_t kRootBytes = 4 * KiB;
constexpr size_t kReservedFronts = 4;  // that never cut into the blocks' room
constexpr size_t kSharedFrontsPerCpu = 8;

void lay_out_pool(Pool& pool, Layout& layout, unsigned tag, size_t bytes) {
  const size_t size = kClasses[tag].size;
  const size_t batch = std::clamp<size_t>(std::min(std::max(kSlabSize, 16 * size), bytes) / size, 1,
                                          std::min<size_t>(Pool::kMaxBatch, full_depth(tag) / 2));
  pool.lay_out(layout, std::min<size_t>(bytes / (batch * size), Pool::kMaxPlaces), batch);
}

}  // namespace

Node* Node::at(const NodeMemory& memory) {
  Layout layout(memory.arena.data());
  layout.take<Tag>(memory.arena.size() / kTileSize);
  return layout.take<Node>(1);
}

Node* Node::create(const NodeMemory& memory, const Options& options) {
  char* const start = memory.arena.data();
  const size_t bytes = memory.arena.size();
  const size_t tiles = bytes / kTileSize;

  Node* const node = new (at(memory)) Node();
  Layout layout(node + 1);
  node->id = memory.id;
  const bool fenced = options.boundary_bytes != 0;
  node->arena.lay_out(layout, layout, tiles,
                      fenced ? options.boundary_bytes / kTileSize : kNoBoundary, node->usage,
                      Usage::kArena);
  node->arena.locate(start, reinterpret_cast<Tag*>(start));
  if (memory.reserve_bytes != 0 &&
      !node->growth.lay_out({start - memory.reserve_bytes, start}, node->usage, options.lazy)) {
    throw_errno("can't map the metadata for growth");
  }
  for (unsigned tag = 1; tag <= kLastClass; ++tag)
    lay_out_pool(node->pools[tag], layout, tag, bytes / 512);
  if (options.shared) node->root = layout.take<char>(kRootBytes, kRootBytes);
  // A device may be given all of a fenced arena's blocks, so no front may lie among them.
  const size_t seats = options.cpus * (options.shared ? kSharedFrontsPerCpu : 1);
  const bool may_cut = !fenced && !options.shared;
  node->seats.lay_out(layout, bytes, seats, may_cut ? kReservedFronts : seats, may_cut);

  char* first = layout.end(kSlabSize);
  if (first >= start + bytes) {
    throw Error("the metadata leaves no room on node " + std::to_string(memory.id) +
                ". Make the arena larger.");
  }
  // An arena that this would leave empty does without.
  char* const aligned = layout.end(std::max(options.first_block_alignment, kSlabSize));
  if (aligned < start + bytes) first = aligned;
  node->metadata_slabs = (first - start) / kSlabSize;
  node->arena.add_lines(0, tiles);
  node->arena.space.add(node->arena.tile_of(first), tiles - node->arena.tile_of(first));
  return node;
}

// A slab that is free and not dirty has never been written.
std::vector<bool> Node::used_pages(const NodeMemory& memory, size_t page_size) {
  const std::span<char> all = memory.arena;
  const Node& old = *at(memory);
  const size_t slabs = all.size() / kSlabSize;
  const auto offset_of = [&](const void* address) {
    return reinterpret_cast<uintptr_t>(address) -
           reinterpret_cast<uintptr_t>(old.arena.start_of(0));
  };
  const size_t free_at = offset_of(old.arena.space.map().words().data());
  const size_t dirty_at = offset_of(old.arena.space.dirty_words());
  // All of it, if a program has damaged the node.
  const bool is_sound =
      old.metadata_slabs < slabs && std::max(free_at, dirty_at) < old.metadata_slabs * kSlabSize;
  const size_t first = is_sound ? old.metadata_slabs : slabs;
  std::vector<bool> used(all.size() / page_size);
  std::fill_n(used.begin(), ceil_div(first * kSlabSize, page_size), true);
  for (size_t slab = first; slab < slabs; ++slab) {
    const uint32_t free = Space::free_slabs(reinterpret_cast<const FreeMap::Word*>(&all[free_at]),
                                            slab / kSlabsPerSuperSlab);
    const uint64_t dirty = reinterpret_cast<const Relaxed<uint64_t>*>(&all[dirty_at])[slab / 64];
    if ((free >> slab % kSlabsPerSuperSlab & ~(dirty >> slab % 64) & 1) == 0) {
      used[slab * kSlabSize / page_size] = true;
    }
  }
  return used;
}

// The growth's metadata is not in the arena, so it is left untouched until there is any growth.
size_t Node::take_blocks(unsigned tag, Zone::Row row) {
  size_t got = arena.take_from_listed_runs(tag, row);
  if (got == 0) got = arena.take_from_new_runs(tag, row, Space::End::kTop);
  if (got != 0 || growth.bytes() == 0) return got;
  got = growth.zone.take_from_listed_runs(tag, row);
  return got != 0 ? got : growth.zone.take_from_new_runs(tag, row, Growth::end_for(tag));
}

void* Node::take_large(const Request& request) {
  const LargeRequest large(request);
  const auto take = [&](Zone& zone) -> void* {
    const size_t tiles = large.tiles + large.spare;
    if (tiles > zone.tile_count()) return nullptr;
    const size_t first = zone.space.claim_large(tiles, zone.tiles_aligned_to(request.alignment));
    return first != kNone ? zone.make_large(first, large.tiles, large.spare, large.coloured)
                          : nullptr;
  };
  void* const block = take(arena);
  return block != nullptr || growth.bytes() == 0 ? block : take(growth.zone);
}

char* Node::cut(size_t tiles) {
  for (Zone* zone : {&arena, &growth.zone}) {
    const size_t first = zone->space.claim_small(Space::End::kTop, tiles, {}).first;
    if (first != kNone) return zone->start_of(first);
    if (growth.bytes() == 0) break;
  }
  return nullptr;
}

void Node::clear(void* block, size_t bytes) {
  const Zone& zone = zone_with(block);
  const std::span own(static_cast<char*>(block), bytes);
  const bool grown = &zone != &arena;
  if (zone.tag_of(block) != kLargeTag) {
    return grown && bytes >= kSlabSize ? Growth::clear(own)
                                       : static_cast<void>(std::memset(block, 0, bytes));
  }
  // A large block has its tiles to itself.
  size_t tile = zone.tile_of(block);
  const size_t end = zone.tile_of(&own.back()) + 1;
  if (grown) return Growth::clear({zone.start_of(tile), zone.start_of(end)});
  for (size_t next = 0; tile < end; tile = next) {
    next = std::min(round_up(tile + 1, kTilesPerSlab), end);
    if (zone.space.is_dirty(tile)) std::memset(zone.start_of(tile), 0, (next - tile) * kTileSize);
  }
}

// All fronts together may cache a quarter of the node, and busy ones take half of that. As an arena
// fills they share at most what is free, less the slack that long blocks need to find room among
// each other: a drain would free the cached blocks, but not the places that their runs have taken.
ptrdiff_t Node::share_of(const Front& front) const {
  const size_t bytes = arena.tile_count() * kTileSize + growth.bytes();
  const size_t slack = arena.space.large_tiles() / 2 + usage.long_tiles / 10;
  const size_t free =
      less(bytes, metadata_slabs * kSlabSize + (arena.space.used_tiles() + slack) * kTileSize);
  return seats.share_of(front, bytes / 4,
                        growth.bytes() != 0 ? bytes : std::max(free, bytes / 128));
}

}  // namespace hugeslab::heap
