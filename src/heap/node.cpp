#include "heap/node.hpp"

#include <cstring>
#include <new>
#include <string>

#include "os/error.hpp"

namespace hugeslab::heap {
namespace {

constexpr size_t kMaxFrontBudget = 32 * MiB;

// A front starts one line past a multiple of this. Many blocks start at such a multiple, and would
// share a cache set with what every call reads.
constexpr size_t kRoundAddress = KiB;
static_assert(kCacheLine + offsetof(Front, stacks[kTagCount]) <= kRoundAddress);

// How deep a front's stacks can get. That takes metadata, so it is less where many cores share a
// small arena.
class Depths {
 public:
  explicit Depths(size_t bytes_per_front) {
    while (shrink_ < 7 && front_bytes() > bytes_per_front / 16) ++shrink_;
  }

  size_t slots(unsigned tag) const {
    if (!is_small(tag)) return 0;
    return std::max<size_t>(std::clamp<size_t>(4 * MiB / kClasses[tag].size, 32, 256) >> shrink_,
                            2);
  }

  size_t front_bytes() const {
    size_t all = 0;
    for (unsigned tag = 0; tag < kTagCount; ++tag) all += 1 + slots(tag);
    return round_up(kCacheLine + sizeof(Front) + all * sizeof(void*), kRoundAddress);
  }

 private:
  unsigned shrink_ = 0;
};

Front* lay_out_front(Node& node, Layout& layout, const Depths& depths) {
  auto* const front = new (layout.take<char>(depths.front_bytes()) + kCacheLine) Front();
  front->node = &node;
  front->budget = node.front_budget();

  char* const arena = node.arena.address_of(0);
  char* const lowest = node.growth.reserved_bytes() != 0 ? node.growth.zone.address_of(0) : arena;
  const size_t tiles_below = (arena - lowest) / kTileSize;
  front->first_tile = reinterpret_cast<uintptr_t>(lowest) >> kTileShift;
  front->tile_count = tiles_below + node.arena.slab_count() * kTilesPerSlab;
  front->tags = node.arena.tags() - tiles_below;

  uint32_t floor = sizeof(Front) / sizeof(void*);
  for (unsigned tag = 0; tag < kTagCount; ++tag) {
    front->stacks[tag].top = floor;
    front->stacks[tag].limit = floor;
    front->classes[tag].floor = floor;
    front->classes[tag].ceiling = floor + depths.slots(tag);
    floor = front->classes[tag].ceiling + 1;
  }
  return front;
}

size_t batch_for(unsigned tag, size_t front_budget, const Depths& depths) {
  const size_t size = kClasses[tag].size;
  const size_t bytes = std::min(std::max(kSlabSize, 16 * size), front_budget / 32);
  return std::clamp<size_t>(bytes / size, 1,
                            std::min<size_t>(Pool::kMaxBatch, depths.slots(tag) / 2));
}

}  // namespace

Node* Node::create(const NodeMemory& memory, std::span<Front*> fronts, const Options& options) {
  char* const start = memory.arena.data();
  const size_t bytes = memory.arena.size();
  const size_t slabs = bytes / kSlabSize;

  Layout layout(start);
  Tag* const tags = layout.take<Tag>(bytes / kTileSize);
  Node* const node = new (layout.take<Node>(1)) Node();
  node->id = memory.id;
  node->front_count = fronts.size();
  const size_t boundary =
      options.boundary_bytes != 0 ? options.boundary_bytes / kSlabSize : kNoBoundary;
  node->arena.lay_out(layout, layout, slabs, boundary, node->usage, Usage::kArena);
  node->arena.locate(start, tags);
  if (memory.reserve_bytes != 0 &&
      !node->growth.lay_out({start - memory.reserve_bytes, start}, node->usage, options.growth)) {
    throw_errno("can't map the metadata for growth");
  }

  const Depths depths(bytes / std::max<size_t>(fronts.size(), 1));
  for (unsigned tag = 1; tag <= kLastClass; ++tag) {
    const size_t batch = batch_for(tag, node->front_budget(), depths);
    const size_t places =
        std::min<size_t>(bytes / 512 / (batch * kClasses[tag].size), Pool::kMaxPlaces);
    node->pools[tag].lay_out(layout, places, batch);
  }

  char* const first_front = layout.end(kRoundAddress);
  const size_t needed = first_front - start + depths.front_bytes() * fronts.size();
  node->metadata_slabs = ceil_div(needed, kSlabSize);
  if (node->metadata_slabs >= slabs) {
    throw Error("the fronts of " + std::to_string(fronts.size()) + " CPUs leave no room on node " +
                std::to_string(memory.id) + ". Make the arena larger.");
  }
  for (Front*& front : fronts) front = lay_out_front(*node, layout, depths);
  node->usage.arena_slabs = slabs - node->metadata_slabs;
  node->arena.space.add(node->metadata_slabs, slabs - node->metadata_slabs);
  return node;
}

// The growth's metadata is not in the arena, so it is left untouched until there is any growth.
size_t Node::take_blocks(unsigned tag, void** end, size_t wanted, Front* front) {
  growth.expire_slack();
  size_t got =
      arena.take_blocks(tag, end, wanted, front ? &front->cursors[Usage::kArena] : nullptr);
  if (got != 0 || growth.bytes() == 0) return got;
  got =
      growth.zone.take_blocks(tag, end, wanted, front ? &front->cursors[Usage::kGrowth] : nullptr);
  growth.note_demand();
  return got;
}

void* Node::take_from_open_run(unsigned tag) {
  void* block = nullptr;
  if (arena.take_from_open_runs(tag, &block + 1, 1, nullptr) == 0 && growth.bytes() != 0) {
    growth.zone.take_from_open_runs(tag, &block + 1, 1, nullptr);
  }
  return block;
}

void* Node::take_large(size_t slabs, size_t spare, size_t alignment, bool zeroed) {
  growth.expire_slack();
  void* block = arena.take_large(slabs, spare, alignment);
  if (block == nullptr && growth.bytes() != 0) {
    block = growth.zone.take_large(slabs, spare, alignment);
    growth.note_demand();
  }
  if (block == nullptr || !zeroed) return block;

  const Zone& zone = zone_with(block);
  for (size_t slab = zone.slab_of(block); slab < zone.slab_of(block) + slabs + spare; ++slab) {
    if (!zone.space.is_dirty(slab)) continue;
    if (&zone == &arena) {
      std::memset(zone.address_of(slab), 0, kSlabSize);
    } else {
      Growth::clear(zone.address_of(slab), kSlabSize);
    }
  }
  return block;
}

void Node::give_blocks(unsigned tag, std::span<void* const> blocks) {
  while (!blocks.empty())
    blocks = blocks.subspan(zone_with(blocks[0]).give_blocks(tag, blocks).blocks);
}

void Node::empty_pools() {
  for (unsigned tag = 1; tag <= kLastClass; ++tag) {
    Pool& pool = pools[tag];
    const auto give = [&](void** batch) { return give_blocks(tag, {batch, pool.batch()}), true; };
    // Bounded, because other cores may be filling it.
    for (unsigned place = 0; place < Pool::kMaxPlaces && pool.get(give);) ++place;
  }
}

void Node::share_current_runs(Front& front) {
  arena.share_current_runs(front.cursors[Usage::kArena]);
  growth.zone.share_current_runs(front.cursors[Usage::kGrowth]);
}

void Node::advertise_free_space() {
  arena.space.advertise_all();
  if (growth.bytes() != 0) growth.zone.space.advertise_all();
}

// An eighth of the node for all fronts together. As an arena fills from a half to three quarters
// that falls to 1/64, since what other cores hold can be had only by a drain.
size_t Node::front_budget() const {
  const size_t spare = less(bytes() / 4 * 3, arena.space.used_slabs() * kSlabSize);
  const size_t all =
      growth.bytes() != 0 ? bytes() / 8 : std::clamp(spare / 2, bytes() / 64, bytes() / 8);
  return std::min(all / std::max<size_t>(front_count, 1), kMaxFrontBudget);
}

}  // namespace hugeslab::heap
