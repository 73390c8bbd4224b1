// A lock-free bitmap of free units, from which spans of consecutive units are claimed.
//
// A hint for each word says how long a span can start in it. At rest none is too low. One may be
// too high, which costs a search a dead end; it is then corrected.
#pragma once

#include <algorithm>
#include <span>
#include <utility>

#include "heap/max_tree.hpp"

namespace hugeslab::heap {

inline constexpr size_t kNoBoundary = size_t{1} << 63;

// Where a span may start: (first + phase) is a multiple of `units`, a power of two.
struct Alignment {
  size_t units = 1;
  size_t phase = 0;
};

// Calls `visit(word, mask)` for each word of a span.
template <class Visit>
void for_each_word(size_t first, size_t count, Visit visit) {
  const size_t last = first + count - 1;
  uint64_t mask = ~uint64_t{0} << first % 64;
  for (size_t word = first / 64; word < last / 64; ++word)
    visit(word, std::exchange(mask, ~uint64_t{0}));
  visit(last / 64, mask & ~uint64_t{0} >> ~last % 64);
}

class FreeMap {
 public:
  using Word = std::atomic<uint64_t>;

  // No unit is free at first. No claimed span will cross a multiple of `boundary`, a power of two
  // from 64 up.
  void lay_out(Layout& layout, size_t units, size_t boundary = kNoBoundary);

  void release(size_t first, size_t count);
  // These very units, all or none.
  bool claim(size_t first, size_t count);

  // Only a look: the span must still be claimed. kNone if nothing fits. The highest is for a count
  // of up to 64.
  size_t find_lowest(size_t count, Alignment alignment = {}, size_t from = 0);
  size_t find_highest(size_t count, Alignment alignment = {});
  size_t claim_lowest(size_t count, Alignment alignment = {});

  // Lowers a word's hint now, which is cheaper than the dead end that would.
  void correct(size_t word);
  // Uncovers what a thread that stopped in mid-update has left hidden.
  void advertise_all(size_t first, size_t count);

  // The length of the free span from `first`, or of the one that ends just before `end`. Any length
  // from `enough` up will do.
  size_t free_from(size_t first, size_t enough) const;
  size_t free_below(size_t end, size_t enough) const;
  bool is_free(size_t first, size_t count = 1) const { return free_from(first, count) >= count; }
  bool crosses_boundary(size_t first, size_t count) const {
    return first >> boundary_shift_ != (first + count - 1) >> boundary_shift_;
  }
  std::span<const Word> words() const { return {words_, word_count_}; }
  bool is_advertised(size_t word) const;

 private:
  template <bool kUpwards>
  size_t search(size_t count, Alignment alignment, size_t bound);
  template <bool kUpwards>
  size_t scan(size_t count, Alignment alignment, size_t length, size_t& bound, size_t words);
  size_t lowest_in(size_t word, size_t count, Alignment alignment, size_t& from) const;
  uint64_t starts_in(size_t word, size_t count) const;
  uint64_t continuation(size_t word) const;
  unsigned hint_for(size_t word) const;

  // Sequentially consistent, for the hints' sake. That includes the release and acquire which
  // hand a span's contents from its last owner to its next.
  Word* words_ = nullptr;
  size_t word_count_ = 0;
  unsigned boundary_shift_ = 0;
  MaxTree hints_;
};

}  // namespace hugeslab::heap
