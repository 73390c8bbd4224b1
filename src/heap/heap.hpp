// A heap: the nodes of one arena, and this process's way to their fronts. Nothing in it takes a
// lock, or waits.
//
//   try_allocate ─► refill ─► Pool, or else Zone ─► allocate_when_full
//   try_release ─► try_mark, or overflow ─► Pool, or else Zone
//   (fast paths)   (heap.cpp)                       (full.cpp)
//
// It is handed its memory and its topology, so a test can build one of any shape.
#pragma once

#include <string>

#include "heap/events.hpp"
#include "heap/fronts.hpp"
#include "heap/node.hpp"

namespace hugeslab::heap {

struct Shape {
  struct Cpu {
    uint8_t node = 0;   // an index into `nodes`
    bool away = false;  // its own node is not among them
  };
  std::span<const NodeMemory> nodes;
  std::span<const Cpu> cpus;  // every possible CPU
  bool rseq = false;          // only if os::enable_rseq() said so
  bool lazy = false;          // the first growth is on small pages
  // If set, no block in the arena crosses a multiple of this, and no front lies among the blocks.
  size_t boundary_bytes = 0;
  size_t first_block_alignment = 0;  // unless that would leave a node no block
  // Other processes have the nodes at the same addresses. No live one has the same `member`.
  bool shared = false;
  unsigned member = 0;
};

// All zeros before build(), and then the fast paths simply miss.
class Heap {
 public:
  static constexpr size_t kMaxNodes = 64;
  static constexpr unsigned kMaxMembers = 64;
  static constexpr unsigned kNoMember = kMaxMembers;  // has no fronts, and uses the runs

  template <Path kPath = Path::kDirect>
  [[gnu::always_inline]] bool try_allocate(unsigned tag, void*& block) {
    return fronts_.pop(kPath, tag, block);
  }
  [[gnu::always_inline]] bool try_release(void* block) {
    os::arch::Found found;
    const os::arch::Pushed pushed = fronts_.push(block, found);
    return pushed == os::arch::Pushed::kFull ? try_mark(block, found)
                                             : pushed == os::arch::Pushed::kYes;
  }
  // Whether try_allocate misses on the direct path. build() and join() end that.
  void divert(bool diverted = true) { fronts_.divert(diverted); }
  // Whether try_release declines the blocks that start in this one's tile, until its run retires.
  // The caller holds the block.
  void watch(const void* block, bool watched);
  // The usable size of a small block of this thread's node, or else zero.
  [[gnu::always_inline]] size_t try_usable_size(const void* block) const {
    const unsigned tag = fronts_.open_here().tag_of(block);
    return tag != kLargeTag ? kClasses[tag].size : 0;
  }

  // Formats the memory, and joins it. Throws Error. Meanwhile other threads may try the fast paths,
  // but nothing else.
  void build(const Shape& shape);
  // For memory that is formatted. Takes back what an earlier holder of the member had cached.
  void join(const Shape& shape);
  // Gives this CPU its front, if it has none yet.
  void warm() { front_here(); }

  // Null when the heap is full. These leave errno alone.
  void* allocate(const Request& request);
  void* allocate_small(size_t size);
  // False if the block is not in this heap. Aborts on a misuse that it happens to see.
  bool release(void* block);

  // Zero unless a block of this heap can start there.
  size_t usable_size(const void* block) const;
  // Whether the block can hold `size` bytes where it is: a small one without much waste, a large
  // one by taking tiles or giving them back.
  bool resize(void* block, size_t size);
  // Copies out of a block of this heap that is about to be released, and may spoil it.
  void move_out(void* to, void* block, size_t bytes);

  // Bursts of equal blocks. Both return how many they handled; release_batch takes the leading
  // blocks of this heap.
  size_t allocate_batch(size_t size, void** out, size_t count);
  size_t release_batch(void* const* blocks, size_t count);

  // Returns cached blocks to their runs, and free growth to the kernel. Returns the bytes of that.
  size_t trim();

  // In the child of a fork that was an exact snapshot. What other threads held in mid-call is lost.
  void recover_after_fork() { fronts_.recover(); }

  // Of a shared heap. The caller of bury() holds the number of a member that is dead.
  void bury(unsigned member);
  uint64_t members() const;  // a bit for each that has a front
  void* root() const { return nodes_[0]->root; }

  // Checks every invariant, while no thread is in the heap. Returns the first fault, or nothing. A
  // shared heap may have lost what a member held when it died, so only its safety is checked.
  // It allocates, so this heap must not be serving malloc meanwhile.
  std::string validate() const;

  // Whose addresses include this one, mapped or not.
  Node* node_of(const void* block) const {
    for (Node* node : nodes()) {
      if (node->contains(block)) return node;
    }
    return nullptr;
  }
  // Whether it is in the arena, or in growth that is mapped.
  bool owns(const void* address) const;
  std::span<Node* const> nodes() const { return {nodes_, node_count_}; }
  const Fronts& fronts() const { return fronts_; }

  Events events;

 private:
  // heap.cpp
  Front* front_here();
  void* allocate_at_once(const Request& request);
  void* pop_or_refill(Front& front, unsigned tag);
  void* refill(Front& front, unsigned tag);
  void* take(Node& node, const Request& request);
  void note_spill(Node& node, size_t blocks, size_t request_bytes);
  void overflow(void* block, Front& front, size_t tag) noexcept;
  bool pass_to_pool(Front& front, unsigned tag);
  void after_last_mark(void* block, Front& front, size_t tag, Record& run) noexcept;
  [[gnu::always_inline]] inline bool try_mark(void* block, const os::arch::Found& found);
  void give(Node& node, unsigned tag, std::span<void* const> blocks);
  void sweep(Front& front);
  void count(Node& node, unsigned tag, ptrdiff_t blocks);

  // full.cpp
  void* allocate_when_full(const Request& request);
  void* make_room(Node& own, const Request& request);
  void* last_resort(Node& own, const Request& request);
  void* take_anywhere(Node& own, const Request& request, bool reclaim);
  void* spill(Node& own, const Request& request, bool reclaim);
  void* take_larger(Node& own, const Request& request, size_t most_bytes);
  void* grow(Node& own, const Request& request);
  void give_growth_back(Node& node);
  void reclaim_quietly(Node& node);
  void drain();

  Fronts fronts_;
  Node* nodes_[kMaxNodes] = {};
  size_t node_count_ = 0;
  unsigned member_ = 0;
  Shape::Cpu cpus_[kMaxCpus] = {};
};

// All that `free` does at a full stack if the run collects: no atomic, and no write to the block.
bool Heap::try_mark(void* block, const os::arch::Found& found) {
  if (!is_small(found.tag)) [[unlikely]]
    return false;
  Front& front = *static_cast<Front*>(found.front);
  const uintptr_t records =
      found.tile < front.arena_tile ? front.grown_records : front.arena_records;
  Record& tile = *reinterpret_cast<Record*>(records + found.tile * sizeof(Record));
  Record& run = tile.run();
  const uint64_t place = tile.place_of(block);
  ByteLine* const lines = tile.lines;
  if (!run.held.load(std::memory_order_relaxed) || run.cpu != static_cast<uint16_t>(found.cpu) ||
      !Record::is_start(place) || lines == nullptr ||
      !Fronts::add(found.area, found.cpu, front.marked[found.tag], 1)) [[unlikely]] {
    overflow(block, front, found.tag);
    return true;
  }
  Marks::set(lines, place >> 32);
  if (run.out.bump(-1) <= 0) [[unlikely]]
    after_last_mark(block, front, found.tag, run);
  return true;
}

}  // namespace hugeslab::heap
