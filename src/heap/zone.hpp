// A range of SuperSlabs with its headers. It cuts runs of tiles into small blocks (runs.cpp), and
// hands out rows of tiles as large ones (zone.cpp).
#pragma once

#include "heap/bit_sets.hpp"
#include "heap/record.hpp"
#include "heap/space.hpp"

namespace hugeslab::heap {

class Zone {
 public:
  // A row that ends just before `end`, the block to use first last, as a stack holds them.
  struct Row {
    void** end;
    size_t wanted;
    unsigned cpu;
  };

  // Takes the metadata from `eager`, but the arrays of lazy_metadata() from `lazy`.
  void lay_out(Layout& eager, Layout& lazy, size_t tiles, size_t boundary, Usage& usage,
               Usage::ZoneIndex index);
  void locate(char* base, Tag* tags);
  // The share of some tiles, a multiple of 128. It must be there before add_lines() and their use.
  std::array<std::span<std::byte>, 5> lazy_metadata(size_t first, size_t count) const;
  void add_lines(size_t first, size_t count) { spare_lines_.release(first / 2, count / 2); }

  // Both return how many blocks they took: at most those wanted, and none if there are none.
  size_t take_from_listed_runs(unsigned tag, Row row);
  size_t take_from_new_runs(unsigned tag, Row row, Space::End end);

  // Gives a small block back to its run, which collects from then on. False if that was all that
  // a run which did so already needed.
  bool give(void* block, unsigned tag, unsigned cpu);
  // Retires it if it is unused. It may have retired already.
  void recount(size_t run, unsigned tag);
  // Retires the runs that a lost count has left unused.
  void recount_all();

  // The block gets `spare` more tiles than it has asked for, to grow into.
  void* make_large(size_t first, size_t tiles, size_t spare, bool coloured);
  const Large& large_at(size_t first) const { return large_[first / kTilesPerSlab]; }
  // Returns whether it had a colour.
  bool give_large(void* block);
  // In place, or not at all. Asking for less than before gives the rest back.
  bool resize_large(void* block, size_t size);

  bool contains(const void* block) const { return tile_of(block) < tile_count_; }
  size_t tile_of(const void* block) const {
    return (reinterpret_cast<uintptr_t>(block) - reinterpret_cast<uintptr_t>(base_)) >> kTileShift;
  }
  char* start_of(size_t tile) const { return base_ + tile * kTileSize; }
  Alignment tiles_aligned_to(size_t bytes) const {
    return {ceil_div(bytes, kTileSize), reinterpret_cast<uintptr_t>(base_) / kTileSize};
  }
  unsigned tag_of(const void* block) const { return tags_[tile_of(block)].get(); }
  // The first tile of a small block's run.
  size_t run_of(const void* block) const { return &records_[tile_of(block)].run() - records_; }
  // Zero where no block can start.
  size_t usable_size(const void* block) const;

  size_t tile_count() const { return tile_count_; }
  Tag* tags() const { return tags_; }
  Record* records() const { return records_; }
  Marks marks_of(size_t run) const { return marks_of(run, records_[run]); }
  Marks marks_of(size_t run, const Record& record) const {
    const bool packed = record.lines == nullptr;
    return {packed ? lines_ + run : record.lines, record.blocks, packed};
  }
  const BitSets& listed() const { return listed_; }
  // By SuperSlab: the last CPU to open a run there, + 1. Only for the figures.
  Relaxed<uint16_t>* homes() const { return homes_; }

  Space space;

 private:
  char* start_of_large(size_t first, bool coloured) const;
  char* first_block_of(size_t run) const { return start_of(run) + records_[run].colour(); }
  template <class Visit>
  void for_each_tagged_tile(size_t run, unsigned tag, Visit visit) const;

  size_t take_from(size_t run, unsigned tag, Row row);
  void open(size_t run, size_t tiles, size_t blocks, unsigned tag, Row row);
  void set_mark(void* block, unsigned tag);
  void let_go(size_t run, unsigned tag);
  void retire(size_t run, unsigned tag);

  char* base_ = nullptr;
  size_t tile_count_ = 0;
  Tag* tags_ = nullptr;
  Record* records_ = nullptr;
  ByteLine* lines_ = nullptr;  // one for each tile, and then half as many to lend
  Large* large_ = nullptr;     // by slab
  Relaxed<uint16_t>* homes_ = nullptr;

  Usage* usage_ = nullptr;
  BitSets listed_;  // by class: the runs that have a free block, and that no thread holds
  FreeMap spare_lines_;
};

}  // namespace hugeslab::heap
