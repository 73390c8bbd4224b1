// A zone's free memory: whole slabs in one map, and in another the holes, which are the free tiles
// of slabs in use. Runs fill it from the top and large blocks from the bottom, so the two keep
// apart and a large block finds room to grow above itself.
#pragma once

#include "heap/free_map.hpp"
#include "heap/usage.hpp"

namespace hugeslab::heap {

// Where a core last found room in a zone. All of it is a preference, and checked at each use.
struct Cursors {
  uint16_t cpu = 0;
  bool has_own = false;  // a home and current runs; where the zone is small, cores share them
  Survey survey;
  // These are indices + 1, or 0.
  Relaxed<uint32_t> home;       // the SuperSlab that its last slabs came from
  Relaxed<uint32_t> hole_word;  // the word of the map that its last hole came from
  // The run that it is using up for each class. That run is left out of the hints meanwhile.
  std::atomic<uint32_t> run[kLastClass + 1];
};

class Space {
 public:
  static constexpr uint16_t kLivedIn = 0x8000;  // in homes(): that core has not moved on

  struct Tiles {
    size_t first = kNone;
    size_t count = 0;
  };
  // Runs that lie back to back.
  struct Claim {
    size_t first = kNone;
    size_t run_tiles = 0;
    size_t runs = 0;
  };

  // Hears of slabs that have become free.
  struct Watcher {
    virtual void slabs_freed(size_t first, size_t count) = 0;
  };

  // No slab is free until it is added. Nothing claimed will cross a multiple of `boundary` slabs.
  void lay_out(Layout& layout, size_t slabs, size_t boundary, Usage& usage, Usage::ZoneIndex zone);

  void watch(Watcher& watcher) { watcher_ = &watcher; }

  // Zeroed slabs come into service, the first `kept` as the caller's; or free ones leave it.
  void add(size_t first, size_t count, size_t kept = 0);
  bool withdraw(size_t first, size_t count) { return slabs_.claim(first, count); }

  // One run in the core's home, at the highest room outside other homes, or at any. More join it
  // as far as there is room above it, up to `most_tiles` in all. A hole starts at a multiple of
  // `alignment` tiles.
  Claim claim_runs(RunLengths lengths, size_t most_tiles, size_t alignment, Cursors* cursors);
  void release_tiles(Tiles tiles);

  // For a large block: a low fit, or these very slabs.
  size_t claim_lowest_slabs(size_t count, Alignment alignment);
  bool claim_slabs(size_t first, size_t count);
  void release_slabs(size_t first, size_t count);

  // Whether a slab that the caller has just claimed may be other than zero.
  bool is_dirty(size_t slab) const {
    return (dirty_[slab / 64].load(std::memory_order_relaxed) >> slab % 64 & 1) != 0;
  }

  void advertise_all() {
    slabs_.advertise_all();
    holes_.advertise_all();
  }

  size_t used_slabs() const { return *used_slabs_; }
  const FreeMap& slabs() const { return slabs_; }
  const FreeMap& holes() const { return holes_; }
  const Relaxed<uint16_t>* homes() const { return homes_; }

 private:
  // Where a run could go: a first tile, a first slab, both or neither.
  struct Room {
    size_t hole = kNone;
    size_t slab = kNone;

    bool exists() const { return hole != kNone || slab != kNone; }
  };

  bool is_tight() const { return *used_slabs_ > slabs_.words().size() * 64 / 3 * 2; }
  Room find_room(RunLengths lengths, size_t most_tiles, size_t alignment, const Cursors* cursors);
  Room find_at_home(RunLengths lengths, uint64_t aligned, const Cursors& cursors) const;
  size_t find_hole(size_t count, uint64_t aligned, size_t tries, const Cursors* wary);
  size_t find_slabs(size_t count, const Cursors* wary);
  bool is_foreign(size_t slab, const Cursors* wary) const;
  void move_hole_cursor(size_t word, Cursors* cursors);
  bool claim_hole(size_t first, size_t count, Cursors* cursors);
  bool claim_from_slabs(size_t slab, size_t tiles, Cursors* cursors);
  void release_hole(size_t first, size_t count);
  void count_claimed(size_t slabs);

  FreeMap slabs_;
  FreeMap holes_;
  FreeMap::Word* dirty_ = nullptr;      // relaxed: its bits travel with their slabs
  Relaxed<uint16_t>* homes_ = nullptr;  // by SuperSlab: the last CPU to make its home there, + 1
  Watcher* watcher_ = nullptr;
  Usage* usage_ = nullptr;
  Relaxed<size_t>* used_slabs_ = nullptr;
};

}  // namespace hugeslab::heap
