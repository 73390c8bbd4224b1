#include "heap/seats.hpp"

#include <new>

#include "heap/node.hpp"

namespace hugeslab::heap {
namespace {

// A front starts one line past a multiple of this. Many blocks start at such a multiple, and would
// share a cache set with what every call reads.
constexpr size_t kRoundAddress = KiB;
static_assert(kCacheLine + offsetof(Front, stacks[kTagCount]) <= kRoundAddress);

constexpr unsigned kMaxShrink = 4;

constexpr size_t depth(unsigned tag, unsigned shrink) {
  return is_small(tag) ? std::max<size_t>(full_depth(tag) >> shrink, 2) : 0;
}

constexpr auto kFrontBytes = [] {
  std::array<size_t, kMaxShrink + 1> bytes = {};
  for (unsigned shrink = 0; shrink <= kMaxShrink; ++shrink) {
    size_t slots = 0;
    for (unsigned tag = 0; tag < kTagCount; ++tag) slots += 1 + depth(tag, shrink);
    bytes[shrink] = round_up(kCacheLine + sizeof(Front) + slots * sizeof(void*), kRoundAddress);
  }
  return bytes;
}();
static_assert(kFrontBytes[0] / sizeof(void*) <= UINT16_MAX);

}  // namespace

// The more CPUs have come before it, the less a front will cache, and the shorter its stacks are.
unsigned Seats::shrink_of(size_t seat) const {
  unsigned shrink = 0;
  while (shrink < kMaxShrink && kFrontBytes[shrink] * (seat + 1) > arena_bytes_ / 64) ++shrink;
  return shrink;
}

size_t Seats::tiles_cut_for(size_t seat) const {
  return seat < reserved_ ? 0 : ceil_div(kFrontBytes[shrink_of(seat)], kTileSize);
}

void Seats::lay_out(Layout& layout, size_t arena_bytes, size_t count, size_t reserved,
                    bool may_cut) {
  arena_bytes_ = arena_bytes;
  for (size_t bytes = 0; reserved_ < std::min(count, reserved); ++reserved_) {
    if ((bytes += kFrontBytes[shrink_of(reserved_)]) > arena_bytes / 16) break;
  }
  count_ = may_cut ? count : reserved_;
  members_ = layout.take<std::atomic<uint8_t>>(count_);
  fronts_ = layout.take<std::atomic<Front*>>(count_);
  places_ = layout.take<char*>(reserved_);
  for (size_t seat = 0; seat < reserved_; ++seat) {
    places_[seat] = layout.take<char>(kFrontBytes[shrink_of(seat)], kRoundAddress);
  }
}

Front* Seats::take(Node& node, unsigned member, unsigned cpu) {
  for (size_t seat = 0; seat < count_; ++seat) {
    uint8_t nobody = 0;
    if (members_[seat] != nobody || !members_[seat].compare_exchange_strong(nobody, member + 1))
      continue;
    Front* const taken = front(seat) != nullptr ? front(seat) : build(node, seat);
    if (taken == nullptr) {
      vacate(seat);
      break;
    }
    taken_.raise(seat + 1);
    taken->cpu = cpu;
    taken->share = node.share_of(*taken);
    return taken;
  }
  return nullptr;
}

Front* Seats::build(Node& node, size_t seat) {
  const size_t tiles = tiles_cut_for(seat);
  char* const place = tiles == 0 ? places_[seat] : node.cut(tiles);
  if (place == nullptr) return nullptr;
  cut_tiles.add(tiles);
  auto* const front = new (place + kCacheLine) Front();
  front->node = &node;

  char* const arena = node.arena.start_of(0);
  char* const lowest = node.growth.zone.tile_count() != 0 ? node.growth.zone.start_of(0) : arena;
  const size_t tiles_below = (arena - lowest) / kTileSize;
  front->first_tile = reinterpret_cast<uintptr_t>(lowest) >> kTileShift;
  front->tile_count = tiles_below + node.arena.tile_count();
  front->tags = node.arena.tags() - tiles_below;
  front->arena_tile = tiles_below;
  front->arena_records =
      reinterpret_cast<uintptr_t>(node.arena.records()) - tiles_below * sizeof(Record);
  front->grown_records = reinterpret_cast<uintptr_t>(node.growth.zone.records());

  const unsigned shrink = shrink_of(seat);
  uint16_t floor = sizeof(Front) / sizeof(void*);
  for (unsigned tag = 0; tag < kTagCount; ++tag) {
    if (tiles != 0) *front->slot(floor) = nullptr;  // metadata is zero, and may not be faulted in
    front->stacks[tag].top = floor;
    front->stacks[tag].limit = floor;
    front->bounds[tag].floor = floor;
    front->bounds[tag].ceiling = floor + depth(tag, shrink);
    floor = front->bounds[tag].ceiling + 1;
  }
  HUGESLAB_ASSERT(reinterpret_cast<char*>(front->slot(floor)) <= place + kFrontBytes[shrink]);
  fronts_[seat].store(front, std::memory_order_release);
  return front;
}

void Seats::vacate(const Front& front) {
  vacate(std::find(fronts_, fronts_ + count_, &front) - fronts_);
}

uint64_t Seats::members() const {
  uint64_t all = 0;
  for (const unsigned member : std::span(members_, count_)) {
    if (member != 0) all |= uint64_t{1} << (member - 1);
  }
  return all;
}

// What the others have left, cut into one part more than there are fronts. Busy fronts come to
// equal shares. One that falls idle keeps its own until a drain, yet the next still finds some.
// The parts that others leave unused go to those that miss.
ptrdiff_t Seats::share_of(const Front& front, size_t budget, size_t free) const {
  const ptrdiff_t others = std::max<ptrdiff_t>(granted_ - front.granted, 0);
  const size_t fronts = taken_;
  const size_t part = std::min(less(budget, others) / (fronts + 1), free / fronts);
  return static_cast<ptrdiff_t>(std::max(part, less(std::min(budget / 2, free), others)));
}

void Seats::set_room(Front& front, unsigned tag, size_t blocks) {
  HUGESLAB_ASSERT(is_small(tag) && blocks <= front.depth(tag));
  const size_t floor = front.bounds[tag].floor;
  const size_t before = front.stacks[tag].limit.exchange(floor + blocks) - floor;
  const auto bytes = static_cast<ptrdiff_t>((blocks - before) * kClasses[tag].size);
  front.granted.add(bytes);
  granted_.add(bytes);
}

}  // namespace hugeslab::heap
