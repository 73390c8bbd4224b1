// A zone's free tiles. Runs fill it from the top and large blocks from the bottom, so the two keep
// apart and a large block finds room to grow above itself.
#pragma once

#include "heap/free_map.hpp"
#include "heap/usage.hpp"

namespace hugeslab::heap {

class Space {
 public:
  enum class End { kBottom, kTop };
  enum Use : bool { kSmall, kLarge };

  struct Claim {
    size_t first = kNone;
    size_t pieces = 0;
  };

  // No tile is free until it is added. Nothing claimed will cross a multiple of `boundary` tiles.
  void lay_out(Layout& layout, size_t tiles, size_t boundary, Usage& usage, Usage::ZoneIndex zone);

  // The fit for `tiles` that is nearest to that end, and as many more pieces of that length beside
  // it as are free, up to `most` in all.
  Claim claim_small(End end, size_t tiles, Alignment alignment, size_t most = 1);
  // A low fit, or kNone.
  size_t claim_large(size_t tiles, Alignment alignment);
  // These very tiles.
  bool claim_at(size_t first, size_t count, Use use);
  void release(size_t first, size_t count, Use use);

  // Whole slabs come into service, the first `kept` tiles as a large block; or free ones leave it.
  void add(size_t first, size_t count, size_t kept = 0);
  bool withdraw(size_t first, size_t count) { return map_.claim(first, count); }

  // A slab is dirty once any of its tiles has been released, until it is added again.
  bool is_dirty(size_t tile) const {
    const size_t slab = tile / kTilesPerSlab;
    return (dirty_[slab / 64] >> slab % 64 & 1) != 0;
  }

  const Relaxed<uint64_t>* dirty_words() const { return dirty_; }

  // From the words of a map or of its copy: a bit for each slab of a SuperSlab that is all free.
  static uint32_t free_slabs(const FreeMap::Word* words, size_t super_slab);

  FreeMap& map() { return map_; }
  const FreeMap& map() const { return map_; }
  size_t used_tiles() const { return usage_->used[zone_].tiles(); }
  bool is_tight() const { return used_tiles() > map_.words().size() * 64 / 3 * 2; }
  size_t small_tiles() const { return usage_->used[zone_].small_tiles(); }
  size_t large_tiles() const { return usage_->used[zone_].large_tiles(); }

  // Only growth has these. Claims from the bottom end start below the divide, and the others do
  // not, unless it is zero.
  Relaxed<size_t> divide;
  Relaxed<ptrdiff_t> idle_tiles;  // that could go back to the kernel; races leave it a little off

 private:
  bool is_growth() const { return zone_ == Usage::kGrowth; }
  bool is_on_its_side(End end, size_t first) const {
    return first != kNone && (divide == 0 || (end == End::kBottom) == (first < divide));
  }
  size_t find_lowest(size_t tiles, Alignment alignment);
  ptrdiff_t idle_around(size_t first, size_t count) const;
  void count_claimed(size_t tiles, Use use);

  FreeMap map_;
  Relaxed<uint64_t>* dirty_ = nullptr;  // a bit for each slab, which travels with its tiles
  Usage* usage_ = nullptr;
  Usage::ZoneIndex zone_ = {};
};

}  // namespace hugeslab::heap
