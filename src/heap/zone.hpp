// A range of SuperSlabs with its headers. It cuts runs of slabs into small blocks, and hands out
// whole runs as large blocks. Small runs fill it from the top and large blocks from the bottom, so
// the two keep apart and a large block finds room to grow above itself.
#pragma once

#include "heap/hint_sets.hpp"
#include "heap/run_map.hpp"
#include "heap/slab.hpp"

namespace hugeslab::heap {

// What a core remembers between refills. All of it is a preference, and checked at each use.
struct Habits {
  uint16_t core = 0;       // the CPU's number + 1; 0 where cores share SuperSlabs and runs
  Relaxed<uint32_t> home;  // the SuperSlab that its new runs come from, + 1
  // The run that it is using up for each class, + 1. That run is left out of the hints meanwhile.
  Relaxed<uint32_t> current[kLastClass + 1];
};

// Kept by the node, for both of its zones.
struct Usage {
  struct alignas(kCacheLine) Class {
    Gauge blocks;  // out of their slabs: live or cached
    Relaxed<size_t> runs;
  };
  Class classes[kLastClass + 1];
  Gauge slabs;
  Relaxed<size_t> large_blocks;
  Relaxed<size_t> large_slabs;
};

class Zone {
 public:
  static constexpr uint16_t kLivedIn = 0x8000;  // in homes(): that core has not moved on

  // Takes the metadata from `eager`, but the arrays of lazy_metadata() from `lazy`. No slab is
  // free until it is added. No block will cross a multiple of `fence` slabs.
  void place(Layout& eager, Layout& lazy, size_t slabs, Usage& usage, size_t fence = kNoFence);
  void locate(char* base, Tag* tags);
  std::array<std::span<std::byte>, 4> lazy_metadata(size_t slabs) const;

  // Zeroed slabs come into service, or free ones leave it.
  void add(size_t first, size_t count);
  bool withdraw(size_t first, size_t count) { return free_.claim(first, count); }
  void advertise_free_slabs() { free_.advertise_all(); }

  // Up to `wanted` blocks, in the order in which a stack should hold them.
  size_t take_blocks(unsigned tag, void** out, size_t wanted, Habits* habits);
  // Takes the leading blocks that lie in this zone, of any classes. Returns how many.
  size_t give_blocks(void* const* blocks, size_t count);
  // Starts the cache misses that giving these blocks, all of one class, would wait for.
  void prefetch(unsigned tag, std::span<void* const> blocks) const;
  void share_current_runs(Habits& habits);

  // A large block is taken open, and given back closed. A closed one keeps its slabs and its
  // length, but has no tag and counts as free. close_large() returns that length.
  void* take_large(size_t slabs, size_t alignment, bool zeroed, size_t below = kNone);
  void open_large(void* block);
  size_t close_large(void* block);
  void give_large(void* block);
  bool resize_large(void* block, size_t slabs);

  bool contains(const void* block) const { return slab_of(block) < slab_count_; }
  size_t slab_of(const void* block) const {
    return (reinterpret_cast<uintptr_t>(block) - reinterpret_cast<uintptr_t>(base_)) >> kSlabShift;
  }
  char* address_of(size_t slab) const { return base_ + slab * kSlabSize; }
  Tag tag_of(const void* block) const { return tags_[slab_of(block)]; }
  // Zero where no block can start.
  size_t usable_size(const void* block) const;

  size_t slab_count() const { return slab_count_; }
  const RunMap& free_slabs() const { return free_; }
  const Relaxed<uint16_t>* homes() const { return homes_; }

 private:
  friend class Validator;

  Slab& state(size_t run) const { return lines_[run].slab; }
  std::atomic<uint64_t>& bitmap(size_t run, size_t word) const {
    return word < SlabLine::kWords ? lines_[run].bitmap[word]
                                   : rests_[run].bitmap[word - SlabLine::kWords];
  }

  Slab::Taken take_from(size_t run, unsigned tag, void** out, size_t wanted);
  void pick_blocks(size_t run, unsigned tag, void** out, Slab::Taken taken);
  void keep_remainder(size_t run, unsigned tag, Habits* habits);
  void advertise(size_t run, unsigned tag);
  size_t claim_run(size_t slabs, Habits* habits);
  size_t open_run(unsigned tag, unsigned taken, Habits* habits);
  size_t give_to_run(void* const* blocks, size_t count);
  void retire_run(size_t run, unsigned tag);
  void release(size_t first, size_t count);

  char* base_ = nullptr;
  size_t slab_count_ = 0;
  Usage* usage_ = nullptr;

  // Each SuperSlab's header: its share of these arrays.
  Tag* tags_ = nullptr;
  // In a small run, the distance back to its first slab. At a large block, its length in slabs.
  // Like the tag, it is written only by a thread that has the slab to itself.
  uint32_t* extents_ = nullptr;
  SlabLine* lines_ = nullptr;
  BitmapRest* rests_ = nullptr;
  RunMap free_;
  RunMap::Word* dirty_ = nullptr;       // slabs that may not be zero; changed only by their owner
  Relaxed<uint16_t>* homes_ = nullptr;  // the last core to make its home here

  HintSets partial_;  // by class: the runs that have a free block
};

}  // namespace hugeslab::heap
