#include "heap/node.hpp"

#include <new>
#include <string>

#include "os/error.hpp"

namespace hugeslab::heap {
namespace {

constexpr size_t kMaxFrontBudget = 32 * MiB;
constexpr size_t kMaxBatchBytes = 64 * KiB;
constexpr size_t kOutboxSlots = 32;

// How deep a front's stacks can get. That takes metadata, so it depends on the arena's size.
class Depths {
 public:
  explicit Depths(size_t bytes_per_front) {
    while (deep_bytes_ != 0 && front_bytes() > bytes_per_front / 256) deep_bytes_ /= 2;
    while (shrink_ < 7 && front_bytes() > bytes_per_front / 16) ++shrink_;
  }

  size_t slots(unsigned stack) const {
    if (stack == kOutbox) return kOutboxSlots;
    if (!is_small(stack)) return 0;
    const size_t size = kClasses[stack].size;
    const size_t usual = std::clamp<size_t>(4 * MiB / size, 32, 256);
    return std::max<size_t>({usual >> shrink_, std::min(deep_bytes_ / size, kMaxSlots), 2});
  }

  size_t front_bytes() const {
    size_t all = 0;
    for (unsigned stack = 0; stack <= kOutbox; ++stack) all += 1 + slots(stack);
    return sizeof(Front) + all * sizeof(void*);
  }

 private:
  static constexpr size_t kMaxSlots = 16384;

  size_t deep_bytes_ = MiB;  // for bursts of tiny blocks
  unsigned shrink_ = 0;      // where many cores share a small arena
};

Front* place_front(Node& node, Layout& layout, const Depths& depths) {
  auto* const front = new (layout.take<char>(depths.front_bytes())) Front();
  front->node = &node;

  char* const arena = node.arena.address_of(0);
  char* const lowest = node.growth.reserved_bytes() != 0 ? node.growth.zone.address_of(0) : arena;
  const size_t slabs_below = (arena - lowest) / kSlabSize;
  front->first_slab = reinterpret_cast<uintptr_t>(lowest) >> kSlabShift;
  front->slab_count = slabs_below + node.arena.slab_count();
  front->tags = reinterpret_cast<Tag*>(arena) - slabs_below;

  uint32_t floor = sizeof(Front) / sizeof(void*);
  for (unsigned stack = 0; stack <= kOutbox; ++stack) {
    const uint32_t ceiling = floor + depths.slots(stack);
    front->bounds[stack] = {floor, ceiling};
    front->stacks[stack].top = floor;
    front->stacks[stack].limit = floor;
    floor = ceiling + 1;
  }
  return front;
}

}  // namespace

Node* Node::create(const NodeMemory& memory, std::span<Front*> fronts, const Options& options) {
  char* const start = memory.arena.data();
  const size_t bytes = memory.arena.size();
  const size_t slabs = bytes / kSlabSize;

  Layout layout(start);
  Tag* const tags = layout.take<Tag>(slabs);
  Node* const node = new (layout.take<Node>(1)) Node();
  node->id = memory.id;
  node->front_count = fronts.size();
  const size_t fence = options.fence_bytes != 0 ? options.fence_bytes / kSlabSize : kNoFence;
  node->arena.place(layout, layout, slabs, node->usage, fence);
  node->arena.locate(start, tags);
  if (memory.reserve_bytes != 0 &&
      !node->growth.place({start - memory.reserve_bytes, start}, node->usage, options.growth)) {
    throw_errno("can't map the metadata for growth");
  }

  const Depths depths(bytes / std::max<size_t>(fronts.size(), 1));
  for (unsigned tag = 1; tag <= kLastClass; ++tag) {
    const size_t size = kClasses[tag].size;
    const size_t batch =
        std::clamp<size_t>(std::min(kMaxBatchBytes, node->front_budget() / 32) / size, 1,
                           std::min<size_t>(Pool::kMaxBatch, depths.slots(tag) / 2));
    const size_t places = std::min<size_t>(bytes / 512 / (batch * size), Pool::kMaxPlaces);
    node->pools[tag].place(layout, places, batch);
  }

  char* const first_front = layout.end(kCacheLine);
  const size_t needed =
      first_front - start + round_up(depths.front_bytes(), kCacheLine) * fronts.size();
  node->metadata_slabs = ceil_div(needed, kSlabSize);
  if (node->metadata_slabs >= slabs) {
    throw Error("the fronts of " + std::to_string(fronts.size()) + " CPUs leave no room on node " +
                std::to_string(memory.id) + ". Make the arena larger.");
  }
  for (Front*& front : fronts) front = place_front(*node, layout, depths);
  node->arena.add(node->metadata_slabs, slabs - node->metadata_slabs);
  return node;
}

// The growth's metadata is not in the arena, so it is left untouched until there is any growth.
size_t Node::take_blocks(unsigned tag, void** out, size_t wanted, Front* front) {
  Habits* const habits = front ? &front->habits[0] : nullptr;
  size_t got = arena.take_blocks(tag, out, wanted, habits);
  if (got == 0 && evict_next_large()) got = arena.take_blocks(tag, out, wanted, habits);
  if (got != 0 || growth.bytes() == 0) return got;
  return growth.zone.take_blocks(tag, out, wanted, front ? &front->habits[1] : nullptr);
}

size_t Node::give_blocks(void* const* blocks, size_t count) {
  size_t done = 0;
  while (done < count && contains(blocks[done])) {
    done += zone_with(blocks[done]).give_blocks(blocks + done, count - done);
  }
  return done;
}

void Node::empty_pools() {
  for (unsigned tag = 1; tag <= kLastClass; ++tag) {
    Pool& pool = pools[tag];
    const auto give = [&](void** batch) { return give_blocks(batch, pool.batch()) != 0; };
    // Bounded, because other cores may be filling it.
    for (unsigned place = 0; place < Pool::kMaxPlaces && pool.get(give);) ++place;
  }
}

void Node::share_current_runs(Front& front) {
  arena.share_current_runs(front.habits[0]);
  growth.zone.share_current_runs(front.habits[1]);
}

void Node::advertise_free_slabs() {
  arena.advertise_free_slabs();
  if (growth.bytes() != 0) growth.zone.advertise_free_slabs();
}

size_t Node::front_budget() const {
  return std::min(bytes() / 8 / std::max<size_t>(front_count, 1), kMaxFrontBudget);
}

}  // namespace hugeslab::heap
