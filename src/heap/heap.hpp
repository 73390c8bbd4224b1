// A heap: the nodes of one arena, and the fronts that draw on them. Nothing in it takes a lock.
//
//   allocate   try_allocate ─► refill ─► Pool ─► Zone ─► allocate_when_full
//   release    try_release ─► overflow ─► Pool ─► Zone
//              (fast path)    (heap.cpp)                 (full.cpp)
//
// It is handed its memory and its topology, so a test can build one of any shape.
#pragma once

#include <string>

#include "heap/fronts.hpp"
#include "heap/node.hpp"

namespace hugeslab::heap {

struct Shape {
  struct Cpu {
    unsigned node = 0;  // an index into `nodes`
    bool away = false;  // its own node is not among them
  };
  std::span<const NodeMemory> nodes;
  std::span<const Cpu> cpus;  // every possible CPU
  bool rseq = false;          // only if os::enable_rseq() said so
  bool populate = true;       // take the faults of growth at once
  bool bind = false;          // put growth on its node
  size_t fence_bytes = 0;     // if set, no block in the arena crosses a multiple of this
};

struct Request {
  size_t size = 0;
  size_t alignment = kMinAlignment;  // a power of two
  bool zeroed = false;
  size_t headroom = 0;   // welcome on top of the size, but not worth a drain or a failure
  Node* node = nullptr;  // this node or nothing; by default the thread's own, or else any

  Request roomy() const { return {size + headroom, alignment, zeroed, 0, node}; }
};

// Read from counters that threads are changing, so off by a few batches while they run.
struct Totals {
  size_t arena_bytes = 0;
  size_t grown_bytes = 0;
  size_t metadata_bytes = 0;  // within the arena
  size_t slab_bytes = 0;      // slabs in use
  size_t peak_slab_bytes = 0;
  size_t live_bytes = 0;  // usable bytes of the program's blocks
  size_t cached_bytes = 0;
  size_t large_bytes = 0;  // among the live ones
  size_t large_blocks = 0;
};

// All zeros before build(), and then the fast paths simply miss.
class Heap {
 public:
  static constexpr size_t kMaxNodes = 64;

  [[gnu::always_inline]] bool try_allocate(size_t size, void*& block) {
    return __builtin_expect(size <= kMaxSmall, 1) && fronts_.pop(class_of(size), block);
  }
  [[gnu::always_inline]] bool try_release(void* block) { return fronts_.push(block); }
  // The usable size of a small block of this thread's node, or else zero.
  [[gnu::always_inline]] size_t try_usable_size(const void* block) const {
    const unsigned tag = fronts_.tag_of(block);
    return tag != kLargeTag ? kClasses[tag].size : 0;
  }

  // Throws Error. Meanwhile other threads may try the fast paths, but nothing else.
  void build(const Shape& shape);
  // Back to before build(), without a look at the memory. No other thread may be running.
  void abandon();

  // Null when the heap is full. Leaves errno alone.
  void* allocate(const Request& request);
  void* allocate_small(unsigned tag);
  // False if the block is not in this heap. Aborts on a misuse that it happens to see.
  bool release(void* block);

  // Zero unless a block of this heap can start there.
  size_t usable_size(const void* block) const;
  // Whether the block can hold `size` bytes where it is, without much waste.
  bool resize(void* block, size_t size);

  // Bursts of equal blocks. Both return how many they handled; release_batch takes the leading
  // blocks of this heap.
  size_t allocate_batch(size_t size, void** out, size_t count);
  size_t release_batch(void* const* blocks, size_t count);

  // Returns cached blocks to their slabs, and free growth to the kernel. Returns the bytes of that.
  size_t trim();

  // In the child of a fork that was an exact snapshot. What other threads held in mid-call is lost.
  void recover_after_fork();

  // Allocates nothing, and costs the same whatever the heap's size.
  Totals totals() const;

  // Checks every invariant, while no thread is in the heap. Returns the first fault, or nothing.
  // It allocates, so this heap must not be serving malloc meanwhile.
  std::string validate() const;

  Node* node_of(const void* block) const {
    for (Node* node : nodes()) {
      if (node->contains(block)) return node;
    }
    return nullptr;
  }
  std::span<Node* const> nodes() const { return {nodes_, node_count_}; }
  const Fronts& fronts() const { return fronts_; }

  struct Events {
    Relaxed<uint64_t> failures;
    Relaxed<uint64_t> drains;  // that stopped other cores' fronts
  };
  Events events;

 private:
  // heap.cpp
  void* allocate_at_once(const Request& request);
  void* refill(Front& front, unsigned tag);
  void overflow(Front& front, unsigned tag, void* block);
  void shed(Front& front, unsigned tag, void* block);
  void flush_and_push(Front& front, unsigned tag, void* block);
  void send_home(Front& front, void* block);
  void give_to_slabs(void* const* blocks, size_t count);
  bool flush(Front& front, unsigned stack, size_t count);
  bool widen(Front& front, unsigned tag);
  static bool narrow(Front& front, unsigned tag, size_t step);
  void narrow_another(Front& front, unsigned tag);
  static void* take(Node& node, const Request& request);

  // full.cpp
  void* allocate_when_full(const Request& request);
  void* take_anywhere(Node& own, const Request& request);
  void* grow(Node& own, const Request& request);
  void* spill(Node& own, const Request& request, bool reclaim);
  void reclaim_quietly(Node& node);
  void drain(bool wait_for_turn);
  void await_drains() const;

  Fronts fronts_;
  Node* nodes_[kMaxNodes] = {};
  size_t node_count_ = 0;
  Front* front_of_cpu_[kMaxCpus] = {};
  Relaxed<int64_t> next_drain_ns_;
  Relaxed<unsigned> drained_stacks_;
  // Threads that hold blocks on their way to the slabs. Below zero if one forked meanwhile.
  std::atomic<int> reclaimers_ = 0;
};

}  // namespace hugeslab::heap
