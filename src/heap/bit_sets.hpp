// Several sets of small integers, each a tree of bitmaps: a bit above says that the word below has
// a member. A search costs the height of the tree, however large the heap.
//
// A member belongs to the one thread that erases it. A missing bit above it would hide it, so every
// update ends by looking again at what it summarises. That is a store followed by a load of another
// word, on both sides of each race, which is why all of these operations are sequentially
// consistent.
#pragma once

#include <bit>
#include <span>

#include "heap/layout.hpp"

namespace hugeslab::heap {

class BitSets {
 public:
  using Word = std::atomic<uint64_t>;

  // A leaf is read only after one of its members was inserted, so `leaves` may be committed as
  // the members come into use.
  void lay_out(Layout& leaves, Layout& branches, size_t members, unsigned sets) {
    sets_ = sets;
    size_t words = ceil_div(members, 64);
    levels_[0] = leaves.take<Word>(words * sets);
    do {
      words = ceil_div(words, 64);
      levels_[++root_] = branches.take<Word>(words * sets);
    } while (words > 1);
  }

  std::span<Word> leaves(size_t first, size_t count) const {
    return {&word(0, 0, first), ceil_div(count, 64) * sets_};
  }

  void prefetch(unsigned set, size_t member) const { __builtin_prefetch(&word(0, set, member), 1); }

  void insert(unsigned set, size_t member) {
    HUGESLAB_ASSERT(set < sets_ && (word(0, set, member).load() & bit(member)) == 0);
    mark(0, set, member);
  }

  // True for the one caller that removed it.
  bool erase(unsigned set, size_t member) {
    const uint64_t before = word(0, set, member).fetch_and(~bit(member));
    if (before == bit(member)) prune(set, member);
    return (before & bit(member)) != 0;
  }

  // Whether a search would find it.
  bool leads_to(unsigned set, size_t member) const {
    for (unsigned level = 0; level <= root_; ++level, member /= 64) {
      if ((word(level, set, member).load() & bit(member)) == 0) return false;
    }
    return true;
  }

  // Of the members below `end`, or kNone.
  size_t highest(unsigned set, size_t end = kNone) const { return find(set, root_, 0, end); }

 private:
  static constexpr uint64_t bit(size_t index) { return uint64_t{1} << index % 64; }

  Word& word(unsigned level, unsigned set, size_t index) const {
    return levels_[level][index / 64 * sets_ + set];
  }

  // Goes all the way up even past bits that are set: their setter may have been stopped.
  void mark(unsigned level, unsigned set, size_t index) {
    for (; level <= root_; ++level, index /= 64) {
      Word& bits = word(level, set, index);
      if ((bits.load() & bit(index)) == 0) bits.fetch_or(bit(index));
    }
  }

  // The race: we empty a word; another thread fills it, sees the parent's bit still set and is
  // done; we clear that bit. The second look at the child repairs it.
  void prune(unsigned set, size_t index) {
    for (unsigned level = 1; level <= root_; ++level) {
      const Word& child = word(level - 1, set, index);
      index /= 64;
      const uint64_t before = word(level, set, index).fetch_and(~bit(index));
      if (child.load() != 0) return mark(level, set, index);
      if (before != bit(index)) return;
    }
  }

  size_t find(unsigned set, unsigned level, size_t first, size_t end) const {
    for (uint64_t bits = word(level, set, first).load(); bits != 0;) {
      const size_t index = first + std::bit_width(bits) - 1;
      if (index << 6 * level < end) {
        const size_t found = level == 0 ? index : find(set, level - 1, index * 64, end);
        if (found != kNone) return found;
      }
      bits &= ~bit(index);
    }
    return kNone;
  }

  Word* levels_[6] = {};  // enough for 2^36 members
  unsigned root_ = 0;
  unsigned sets_ = 0;
};

}  // namespace hugeslab::heap
