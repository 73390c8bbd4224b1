// A radix tree over addresses leads to a slot for each tile. While a tile has recorded blocks, its
// slot has a sheet with their owners.
#include "api/owners.hpp"

#include "api/blocks.hpp"
#include "api/startup.hpp"
#include "os/memory.hpp"
#include "process/bootstrap.hpp"

namespace hugeslab::api::owners {
namespace {

using heap::kMinAlignment;
using heap::kTileShift;
using heap::kTileSize;

// By where in the tile a block starts.
using Sheet = std::array<heap::Relaxed<uint16_t>, kTileSize / kMinAlignment>;

size_t line_of(const void* block) {
  return reinterpret_cast<uintptr_t>(block) % kTileSize / kMinAlignment;
}

// A sheet is held once for each block on it, and by each thread that is looking at it. The last to
// let go frees it. Its address and that count share a word, so that one atomic changes both.
class Slot {
 public:
  // Null if the tile has none.
  Sheet* hold() {
    uint64_t word = word_.load();
    while (word != 0 && !word_.compare_exchange_weak(word, word + 1)) continue;
    return sheet_in(word);
  }

  // Null if the heap is full.
  Sheet* hold_or_make() {
    while (true) {
      if (Sheet* const sheet = hold()) return sheet;
      void* const fresh = allocate_for_malloc({.size = sizeof(Sheet), .zeroed = true});
      const uint64_t word = reinterpret_cast<uintptr_t>(fresh) << kHoldBits | 1;
      if (uint64_t none = 0; fresh == nullptr || word_.compare_exchange_strong(none, word)) {
        return static_cast<Sheet*>(fresh);
      }
      process::release(fresh);
    }
  }

  void let_go(unsigned holds) {
    uint64_t word = word_.load();
    const auto is_last = [&] { return word % (1 << kHoldBits) == holds; };
    while (!word_.compare_exchange_weak(word, is_last() ? 0 : word - holds)) continue;
    if (is_last()) process::release(sheet_in(word));
  }

  // These spare release_all() most sheets of other arenas.
  bool may_have(unsigned owner) const { return (seen_.load() >> owner % 64 & 1) != 0; }
  void note(unsigned owner) {
    if (!may_have(owner)) seen_.fetch_or(uint64_t{1} << owner % 64);
  }

 private:
  static constexpr unsigned kHoldBits =
      16;  // Linux maps nothing past 48 bits unless it is asked to
  static Sheet* sheet_in(uint64_t word) { return reinterpret_cast<Sheet*>(word >> kHoldBits); }

  std::atomic<uint64_t> word_;
  std::atomic<uint64_t> seen_;
};

constexpr unsigned kLevelBits = 9;
constexpr size_t kFanOut = size_t{1} << kLevelBits;

// Its children each cover 2^kShift bytes. It is never freed, so it lies outside the heap, where it
// would keep growth from going back to the kernel.
template <unsigned kShift>
struct Branch {
  using Child = Branch<kShift - kLevelBits>;

  Slot* find(uintptr_t address, bool create) {
    std::atomic<Child*>& link = children[(address >> kShift) % kFanOut];
    Child* child = link.load();
    if (child == nullptr && create) {
      auto* const fresh =
          static_cast<Child*>(process::bootstrap::allocate(sizeof(Child), alignof(Child)));
      if (fresh != nullptr && link.compare_exchange_strong(child, new (fresh) Child()))
        child = fresh;
    }
    return child != nullptr ? child->find(address, create) : nullptr;
  }

  void for_each(uintptr_t start, const auto& visit) {
    for (size_t index = 0; index < kFanOut; ++index) {
      if (Child* const child = children[index]) child->for_each(start + (index << kShift), visit);
    }
  }

  std::atomic<Child*> children[kFanOut];
};

template <>
struct Branch<kTileShift> {
  Slot* find(uintptr_t address, bool) { return &slots[address / kTileSize % kFanOut]; }

  void for_each(uintptr_t start, const auto& visit) {
    for (size_t index = 0; index < kFanOut; ++index) visit(slots[index], start + index * kTileSize);
  }

  Slot slots[kFanOut];
};

Branch<kTileShift + 3 * kLevelBits> root;

Slot* slot_of(const void* block, bool create = false) {
  return root.find(reinterpret_cast<uintptr_t>(block), create);
}

heap::Relaxed<size_t> live_bytes[kMaxArenas][2];

heap::Relaxed<size_t>& tally(unsigned owner, size_t usable) {
  return live_bytes[owner][usable > heap::kMaxSmall ? 1 : 0];
}

}  // namespace

void prepare() {
  if (in_use.exchange(true) || !process::serving || process::malloc_arena.choice->lazy) return;
  os::populate(live_bytes, sizeof live_bytes);
  for (const heap::NodeMemory& part : process::malloc_arena.ranges.parts()) {
    for (size_t at = 0; at < part.arena.size(); at += kHugePage) slot_of(&part.arena[at], true);
  }
}

bool record(const void* block) noexcept {
  Slot* const slot = slot_of(block, true);
  Sheet* const sheet = slot != nullptr ? slot->hold_or_make() : nullptr;
  if (sheet == nullptr) return false;
  (*sheet)[line_of(block)] = current;
  slot->note(current);
  const size_t usable = usable_size(block);
  tally(current, usable).add(usable);
  if (process::Arena* const arena = process::arena_of(block)) arena->heap.watch(block, true);
  return true;
}

void forget(const void* block) noexcept {
  Slot* const slot = slot_of(block);
  Sheet* const sheet = slot != nullptr ? slot->hold() : nullptr;
  if (sheet == nullptr) return;
  const unsigned owner = (*sheet)[line_of(block)];
  if (owner == 0) return slot->let_go(1);
  (*sheet)[line_of(block)] = 0;
  slot->let_go(2);
  const size_t usable = usable_size(block);
  tally(owner, usable).subtract(usable);
}

void note_resize(const void* block, size_t usable_before) noexcept {
  const unsigned owner = owner_of(block);
  if (owner == 0) return;
  const size_t usable = usable_size(block);
  tally(owner, usable).add(usable);
  tally(owner, usable_before).subtract(usable_before);
}

Bytes bytes_of(unsigned owner) { return {live_bytes[owner][0], live_bytes[owner][1]}; }

unsigned owner_of(const void* block) {
  Slot* const slot = slot_of(block);
  const Sheet* const sheet = slot != nullptr ? slot->hold() : nullptr;
  if (sheet == nullptr) return 0;
  const unsigned owner = (*sheet)[line_of(block)];
  slot->let_go(1);
  return owner;
}

void release_all(unsigned owner) {
  root.for_each(0, [&](Slot& slot, uintptr_t tile) {
    const Sheet* const sheet = slot.may_have(owner) ? slot.hold() : nullptr;
    if (sheet == nullptr) return;
    for (size_t line = 0; line < sheet->size(); ++line) {
      if ((*sheet)[line] != owner) continue;
      release_slowly(reinterpret_cast<void*>(tile + line * kMinAlignment));
    }
    slot.let_go(1);
  });
}

}  // namespace hugeslab::api::owners
