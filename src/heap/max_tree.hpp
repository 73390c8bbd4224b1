// Small numbers in a tree, eight to a word, in which each byte above is the greatest of the word
// below. Finding the first or last entry of at least some value costs the tree's height.
//
// Entries are hints about state that lives elsewhere, and many threads write them at once. Whoever
// may lower one computes its value again after writing it, so one that wrote from an old look
// repairs that itself. As in HintSets, that needs sequential consistency.
#pragma once

#include <algorithm>
#include <bit>

#include "heap/layout.hpp"

namespace hugeslab::heap {

class MaxTree {
 public:
  static constexpr unsigned kMax = 127;  // a byte's top bit is for comparing eight at once

  void lay_out(Layout& layout, size_t entries) {
    for (size_t cells = ceil_div(entries, 8);; cells = ceil_div(cells, 8), ++root_) {
      levels_[root_] = layout.take<Cell>(cells);
      if (cells == 1) break;
    }
  }

  // Raises the entries from `first` to `last` to at least `value(entry)`. It goes all the way up
  // even past bytes that are high enough: their writer may have been stopped.
  template <class Value>
  void raise(size_t first, size_t last, Value value) {
    for (size_t cell = first / 8; cell <= last / 8; ++cell) {
      uint64_t least = 0;
      unsigned top = 0;
      for (size_t entry = std::max(first, cell * 8); entry <= std::min(last, cell * 8 + 7);
           ++entry) {
        least = with(least, entry, value(entry));
        top = std::max<unsigned>(top, value(entry));
      }
      settle(levels_[0][cell], [&](uint64_t bytes) { return greater(bytes, least); });
      for (size_t level = 1, child = cell; level <= root_; ++level, child /= 8) {
        settle(levels_[level][child / 8], [&](uint64_t bytes) {
          return (bytes >> child % 8 * 8 & kMax) < top ? with(bytes, child, top) : bytes;
        });
      }
    }
  }

  // Sets those entries to `value(entry)`, which looks at the state anew each time.
  template <class Value>
  void correct(size_t first, size_t last, Value value) {
    for (size_t cell = first / 8; cell <= last / 8; ++cell) {
      const size_t from = std::max(first, cell * 8);
      const size_t to = std::min(last, cell * 8 + 7);
      bool changed = settle(levels_[0][cell], [&](uint64_t bytes) {
        for (size_t entry = from; entry <= to; ++entry) bytes = with(bytes, entry, value(entry));
        return bytes;
      });
      size_t child = cell;
      for (unsigned level = 1; level <= root_ && changed; ++level, child /= 8) {
        changed = settle(levels_[level][child / 8], [&](uint64_t bytes) {
          return with(bytes, child, greatest(levels_[level - 1][child].load()));
        });
      }
    }
  }

  // `value` is 1 to kMax. kNone if there is no such entry.
  size_t lowest(unsigned value, size_t at_least = 0) const { return find<true>(value, at_least); }
  size_t highest(unsigned value, size_t at_most = kNone) const {
    return find<false>(value, at_most);
  }

 private:
  using Cell = std::atomic<uint64_t>;
  using Bytes [[gnu::vector_size(8)]] = uint8_t;
  static constexpr uint64_t kOnes = 0x0101010101010101;
  static constexpr uint64_t kTops = kOnes << 7;

  static uint64_t with(uint64_t bytes, size_t index, uint64_t value) {
    const unsigned shift = index % 8 * 8;
    return (bytes & ~(uint64_t{0xff} << shift)) | value << shift;
  }

  // The top bit of each byte in which `left` is at least `right`.
  static uint64_t at_least(uint64_t left, uint64_t right) {
    return ((left | kTops) - right) & kTops;
  }

  // Byte by byte.
  static uint64_t greater(uint64_t left, uint64_t right) {
    const auto ours = std::bit_cast<Bytes>(left);
    const auto theirs = std::bit_cast<Bytes>(right);
    return std::bit_cast<uint64_t>(ours > theirs ? ours : theirs);
  }

  static unsigned greatest(uint64_t bytes) {
    for (const unsigned shift : {32, 16, 8}) bytes = greater(bytes, bytes >> shift);
    return bytes & kMax;
  }

  template <class Update>
  static bool settle(Cell& cell, Update update) {
    bool wrote = false;
    for (uint64_t bytes = cell.load(), wanted = 0; (wanted = update(bytes)) != bytes;) {
      if (!cell.compare_exchange_strong(bytes, wanted)) continue;
      bytes = wanted;
      wrote = true;
    }
    return wrote;
  }

  // Goes down from the root. At a dead end it moves the bound past that subtree and starts over.
  template <bool kUpwards>
  size_t find(unsigned value, size_t bound) const {
    while (true) {
      size_t index = 0;
      unsigned level = root_ + 1;
      while (level-- != 0) {
        uint64_t found = at_least(levels_[level][index].load(), value * kOnes);
        if (const size_t edge = bound >> (3 * level); edge / 8 == index) {
          found &= kUpwards ? ~uint64_t{0} << edge % 8 * 8 : ~uint64_t{0} >> (56 - edge % 8 * 8);
        } else if (kUpwards && edge / 8 > index) {
          return kNone;
        }
        if (found == 0) break;
        index = index * 8 + (kUpwards ? std::countr_zero(found) : std::bit_width(found) - 1) / 8;
        if (level == 0) return index;
      }
      if (level == root_ || (!kUpwards && index == 0)) return kNone;
      bound = kUpwards ? (index + 1) << (3 * level + 3) : (index << (3 * level + 3)) - 1;
    }
  }

  Cell* levels_[10] = {};  // enough for 2^30 entries
  unsigned root_ = 0;
};

}  // namespace hugeslab::heap
