// Small numbers in a tree, a cache line of them to a node, in which each byte above is at least the
// greatest of the line below. Finding the first or last entry of some value costs the tree's
// height.
//
// Entries are hints about state that lives elsewhere, and many threads write them at once. Whoever
// lowers one looks at that state again afterwards, and repairs what it wrote from an old look. As
// in BitSets, that needs sequential consistency. Until the repair a search may miss what has just
// come free, and the heap then drains or grows a little early.
#pragma once

#include <algorithm>
#include <bit>

#include "heap/byte_line.hpp"

namespace hugeslab::heap {

class MaxTree {
 public:
  static constexpr unsigned kMax = 127;  // a byte's top bit is for comparing many at once

  void lay_out(Layout& layout, size_t entries) {
    for (size_t lines = ceil_div(entries, 64);; lines = ceil_div(lines, 64), ++root_) {
      levels_[root_] = layout.take<ByteLine>(lines);
      if (lines <= 1) break;
    }
  }

  // Raises the entries from `first` to `last` to at least `value(entry)`, which never rises with
  // the entry.
  template <class Value>
  void raise(size_t first, size_t last, Value value) {
    for (size_t entry = first; entry <= last;) {
      const size_t start = entry;
      const unsigned top = value(entry);
      uint64_t least = uint64_t{top} << entry % 8 * 8;
      if (entry % 8 == 0 && entry + 7 <= last && value(entry + 7) == kMax) {  // within a long span
        least = kMax * 0x0101010101010101;
        entry += 7;
      }
      for (++entry; entry <= last && entry % 8 != 0; ++entry)
        least |= uint64_t{value(entry)} << entry % 8 * 8;

      const auto eight = levels_[0][start / 64].word(start / 8 % 8);
      for (uint64_t seen = eight.load(), wanted = 0; (wanted = greater(seen, least)) != seen;) {
        if (eight.compare_exchange_weak(seen, wanted)) break;
      }
      raise_from(1, start / 64, top);
    }
  }

  // For entries whose state only the caller can make higher than zero again.
  void zero(size_t first, size_t end) {
    for (ByteLine* const leaves = levels_[0]; first < end; ++first)
      leaves->byte(first).store(0, std::memory_order_relaxed);
  }

  // Lowers an entry to `look()`, and the byte above to what its line now has.
  template <class Look>
  void correct(size_t entry, Look look) {
    const unsigned value = look();
    if (value >= at(0, entry).load()) return;
    at(0, entry).store(value);
    if (const unsigned now = look(); now > value) raise_from(0, entry, now);
    if (root_ != 0) lower_parent(0, entry / 64);
  }

  // The first entry of at least `value`, 1 to kMax, from `bound` on in one direction; or kNone.
  // It goes down from the root. At a dead end it moves the bound past that line and starts over.
  template <bool kUpwards>
  size_t find(unsigned value, size_t bound) {
    HUGESLAB_ASSERT(value != 0 && value <= kMax);
    size_t line = 0;
    for (unsigned level = root_;;) {
      const uint64_t all = levels_[level][line].at_least(value);
      uint64_t found = all;
      if (const size_t edge = bound >> 6 * level; edge / 64 == line) {
        found &= kUpwards ? ~uint64_t{0} << edge % 64 : ~uint64_t{0} >> ~edge % 64;
      } else if (kUpwards && edge / 64 > line) {
        return kNone;
      }
      if (found != 0) [[likely]] {
        line = line * 64 + (kUpwards ? std::countr_zero(found) : std::bit_width(found) - 1);
        if (level-- == 0) return line;
        continue;
      }
      if (level == root_) return kNone;
      if (all == 0) lower_parent(level, line);
      if (!kUpwards && line == 0) return kNone;
      bound = kUpwards ? (line + 1) << (6 * level + 6) : (line << (6 * level + 6)) - 1;
      line = 0;
      level = root_;
    }
  }

  // Whether a search would find the entry.
  bool leads_to(size_t entry, unsigned value) const {
    for (unsigned level = 0; level <= root_; ++level, entry /= 64) {
      if (at(level, entry).load() < value) return false;
    }
    return true;
  }

 private:
  std::atomic_ref<uint8_t> at(unsigned level, size_t index) const {
    return levels_[level]->byte(index);
  }

  // Byte by byte.
  static uint64_t greater(uint64_t left, uint64_t right) {
    using Bytes [[gnu::vector_size(8)]] = uint8_t;
    const auto ours = std::bit_cast<Bytes>(left);
    const auto theirs = std::bit_cast<Bytes>(right);
    return std::bit_cast<uint64_t>(ours > theirs ? ours : theirs);
  }

  // Goes all the way up even past bytes that are high enough: their writer may have been stopped.
  void raise_from(unsigned level, size_t index, unsigned value) {
    for (; level <= root_; ++level, index /= 64) {
      for (uint8_t seen = at(level, index).load(); seen < value;) {
        if (at(level, index).compare_exchange_weak(seen, value)) break;
      }
    }
  }

  [[gnu::noinline]] void lower_parent(unsigned level, size_t line) {
    const unsigned value = levels_[level][line].greatest();
    if (value >= at(level + 1, line).load()) return;
    at(level + 1, line).store(value);
    if (levels_[level][line].at_least(value + 1) != 0) raise_from(level + 1, line, kMax);
  }

  ByteLine* levels_[5] = {};  // enough for 2^30 entries
  unsigned root_ = 0;
};

}  // namespace hugeslab::heap
