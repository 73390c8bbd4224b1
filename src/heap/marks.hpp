// Which blocks of a run are free. Anyone may set the mark of a block that they own, which gives it
// up. Only the run's holder clears marks, and it owns the blocks of those that it has cleared.
//
// A mark is a byte, so setting it takes no atomic. Every tile has a line of 64. A run with more
// blocks borrows further lines, and if its zone has none left it packs its marks into bits.
#pragma once

#include <algorithm>
#include <bit>
#include <utility>

#include "heap/byte_line.hpp"

namespace hugeslab::heap {

class Marks {
 public:
  Marks(ByteLine* lines, size_t blocks, bool packed)
      : lines_(lines), blocks_(blocks), packed_(packed) {}

  // For marks that are bytes. Release: the block's next owner comes after all that this one wrote.
  static void set(ByteLine* lines, size_t block) {
    lines->byte(block).store(kSet, std::memory_order_release);
  }

  // False if it was set.
  bool set(size_t block) const {
    HUGESLAB_ASSERT(block < blocks_);
    if (!packed_) {
      const bool was_clear = lines_->byte(block).load(std::memory_order_relaxed) == 0;
      set(lines_, block);
      return was_clear;
    }
    const uint64_t bit = uint64_t{1} << block % 64;
    return (lines_->word(block / 64).fetch_or(bit, std::memory_order_release) & bit) == 0;
  }

  // The rest works on groups of 64 blocks, as the bits of a word. Marks past the last block
  // mean nothing.
  size_t groups() const { return ceil_div(blocks_, 64); }
  uint64_t all_of(size_t group) const {
    return ~uint64_t{0} >> -std::min<size_t>(blocks_ - group * 64, 64) % 64;
  }
  uint64_t read(size_t group) const {
    return all_of(group) & (packed_ ? lines_->word(group).load(std::memory_order_acquire)
                                    : lines_[group].at_least(kSet));
  }

  bool are_all_set() const {
    size_t left = groups();
    while (left != 0 && read(left - 1) == all_of(left - 1)) --left;
    return left == 0;
  }
  size_t count() const {
    size_t marked = 0;
    for (size_t group = 0; group < groups(); ++group) {
      const uint64_t set = read(group);
      marked += (set & (set - 1)) == 0 ? set != 0
                : set == all_of(group) ? std::bit_width(set)
                                       : std::popcount(set);
    }
    return marked;
  }

  // Others may be setting other marks meanwhile, so a line is written whole only if none is left.
  void clear(size_t group, uint64_t set) const {
    HUGESLAB_ASSERT((read(group) & set) == set);
    if (packed_) {
      lines_->word(group).fetch_and(~set, std::memory_order_relaxed);
    } else if (set == all_of(group)) {
      lines_[group].clear();
    } else {
      for (; set != 0; set &= set - 1)
        lines_[group].byte(std::countr_zero(set)).store(0, std::memory_order_relaxed);
    }
  }
  // Once every one is set.
  void clear_all() const { std::ranges::for_each(lines_, lines_ + lines(), &ByteLine::clear); }

  // Where they lie, and the same marks in a copy of that.
  Marks in(ByteLine* copy) const { return {copy, blocks_, packed_}; }
  const ByteLine* first_line() const { return lines_; }
  size_t lines() const { return packed_ ? 1 : groups(); }

  // For a run that nobody else knows yet.
  void set_from(size_t first) const {
    HUGESLAB_ASSERT(count() == 0 && first < blocks_);
    const size_t width = packed_ ? 1 : 8;
    uint64_t set = ~uint64_t{0} << first * width % 64;
    for (size_t word = first * width / 64; word * 64 < blocks_ * width; ++word)
      lines_->word(word).store(std::exchange(set, ~uint64_t{0}), std::memory_order_relaxed);
  }

 private:
  static constexpr uint8_t kSet = 128;

  ByteLine* lines_;
  size_t blocks_;
  bool packed_;
};

}  // namespace hugeslab::heap
