// A range of SuperSlabs with its headers. It cuts runs of tiles into small blocks, and hands out
// whole slabs as large blocks.
#pragma once

#include "heap/hint_sets.hpp"
#include "heap/runs.hpp"
#include "heap/space.hpp"

namespace hugeslab::heap {

class Zone {
 public:
  // A return gives back blocks that share a word of a run, with one atomic. A call makes this many,
  // or fewer where they make runs enter the hints or retire. More would lengthen the tail.
  static constexpr size_t kEffort = 8;

  // Takes the metadata from `eager`, but the arrays of lazy_metadata() from `lazy`.
  void lay_out(Layout& eager, Layout& lazy, size_t slabs, size_t boundary, Usage& usage,
               Usage::ZoneIndex index);
  void locate(char* base, Tag* tags);
  std::array<std::span<std::byte>, 5> lazy_metadata(size_t slabs) const;

  // Small blocks are handed out in a row that ends just before `end`, the one to use first last,
  // as a stack holds them. Both return how many, up to `wanted`. The second opens no run.
  size_t take_blocks(unsigned tag, void** end, size_t wanted, Cursors* cursors);
  size_t take_from_open_runs(unsigned tag, void** end, size_t wanted, Cursors* cursors);
  void share_current_runs(Cursors& cursors);

  // Gives back leading blocks that lie in this zone, all of one class.
  struct Given {
    size_t blocks = 0;
    bool scattered = false;  // few shared a word
    bool settled = false;    // a word was empty or became full
    unsigned taker = 0;      // the last CPU to take from the first one's run
  };
  Given give_blocks(unsigned tag, std::span<void* const> blocks, size_t effort = kEffort);
  // Start the cache misses that giving them would wait for: the second, those of settling.
  void prefetch_runs(unsigned tag, std::span<void* const> blocks) const;
  void prefetch_hints(unsigned tag, std::span<void* const> blocks) const;

  // The block gets `spare` more slabs than it has asked for, to grow into.
  void* take_large(size_t slabs, size_t spare, size_t alignment);
  // Of slabs that the caller has claimed.
  void* make_large(size_t first, size_t slabs, size_t spare);
  void give_large(void* block);
  // In place, or not at all. Asking for less than before gives the rest back.
  bool resize_large(void* block, size_t slabs);

  bool contains(const void* block) const { return tile_of(block) < tile_count_; }
  size_t tile_of(const void* block) const {
    return (reinterpret_cast<uintptr_t>(block) - reinterpret_cast<uintptr_t>(base_)) >> kTileShift;
  }
  size_t slab_of(const void* block) const { return tile_of(block) / kTilesPerSlab; }
  char* address_of(size_t slab) const { return base_ + slab * kSlabSize; }
  Tag tag_of(const void* block) const { return tag_at(tile_of(block)); }
  Tag tag_at(size_t tile) const { return tags_[tile] & ~kWatched; }
  // The first tile of a small block's run.
  size_t run_of(const void* block) const { return tile_of(block) - offsets_[tile_of(block)]; }
  // Zero where no block can start.
  size_t usable_size(const void* block) const;

  size_t slab_count() const { return tile_count_ / kTilesPerSlab; }
  const Runs& runs() const { return runs_; }
  Tag* tags() const { return tags_; }
  const uint8_t* offsets() const { return offsets_; }

  Space space;

 private:
  friend class Validator;

  struct Large {
    uint32_t slabs;
    uint32_t asked;  // the others are headroom
  };
  // Blocks on their way to one word of a run. All of it is read while they still hold the run.
  struct Return {
    Runs::Word* word;
    uint64_t bits;
    uint64_t full;  // the word when none of its blocks is out
    size_t run;
    size_t run_blocks;
  };
  enum class Outcome { kPlain, kSettled, kUnused };  // an unused run is the giver's to retire
  struct Taken {
    size_t blocks = 0;
    bool has_more = false;
  };

  char* start_of(size_t run) const { return base_ + run * kTileSize; }

  RunLengths choose_lengths(unsigned tag, Cursors* cursors) const;
  size_t take_from_new_runs(unsigned tag, void** end, size_t wanted, Cursors* cursors);
  Taken take_from(size_t run, unsigned tag, void** end, size_t wanted, Cursors* cursors);
  void keep_remainder(size_t run, unsigned tag, Cursors* cursors);
  void advertise(size_t run, unsigned tag);

  template <bool kOneWord>
  Given give_leading(unsigned tag, std::span<void* const> blocks, size_t effort);
  bool retire_beside(size_t run, Space::Tiles& retired);
  [[gnu::always_inline]] inline Outcome give(const Return& each, unsigned tag);
  bool settle(size_t run, unsigned tag, size_t blocks, bool left_zero);
  void give_stray(size_t run, size_t word, uint64_t bits);
  Space::Tiles retire(size_t run);

  char* base_ = nullptr;
  size_t tile_count_ = 0;
  Usage* usage_ = nullptr;

  // Each SuperSlab's header: its share of these arrays. The first three are written only by a
  // thread that has the tile to itself.
  Tag* tags_ = nullptr;
  uint8_t* offsets_ = nullptr;  // in a run, the distance back to its first tile
  Large* large_ = nullptr;      // by slab, where a large block starts
  Runs runs_;

  HintSets partial_;  // by class: the runs that have a free block
};

}  // namespace hugeslab::heap
