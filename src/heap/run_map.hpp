// A lock-free bitmap of free units, from which runs of consecutive units are claimed.
// For slabs, a word of the map is a SuperSlab.
//
// A hint for each word says how long a run can start in it. At rest none is too low. One may be too
// high, and the search that it misleads corrects it.
#pragma once

#include <algorithm>
#include <span>

#include "heap/max_tree.hpp"

namespace hugeslab::heap {

inline constexpr size_t kNoFence = size_t{1} << 63;

// Where a run may start.
struct Placement {
  size_t alignment = 1;  // (first + phase) is a multiple of this power of two
  size_t phase = 0;
  size_t below = kNone;
};

// Calls `visit(word, mask)` for each 32-bit word of a run, until it returns false.
// Returns how many units were accepted.
template <class Visit>
size_t for_each_word(size_t first, size_t count, Visit visit) {
  size_t done = 0;
  while (done < count) {
    const size_t at = first + done;
    const size_t length = std::min(count - done, 32 - at % 32);
    if (!visit(at / 32, ~uint32_t{0} >> (32 - length) << at % 32)) break;
    done += length;
  }
  return done;
}

class RunMap {
 public:
  using Word = std::atomic<uint32_t>;
  static constexpr size_t kShortRun = 32;

  // No unit is free at first. No claimed run will cross a multiple of `fence`, a power of two
  // from 32 up.
  void place(Layout& layout, size_t units, size_t fence = kNoFence);

  void release(size_t first, size_t count);

  // These very units, all or none.
  bool claim(size_t first, size_t count);

  // First fit. Returns the first unit, or kNone if no such run is free.
  size_t claim_lowest(size_t count, const Placement& placement = {});

  // Short runs, in bounded time: the highest word up to `at_most` in which one can start, and
  // the highest one that starts in a word.
  size_t word_with_room(size_t count, size_t at_most = kNone) const {
    return reach_.highest(count, at_most);
  }
  // Leaves the hints too high until it fails, so that using up a word pays for them once. A caller
  // that won't come back to the word corrects them itself, or they would pile up for one search.
  size_t claim_in_word(size_t word, size_t count);
  void correct_around(size_t word);

  // Uncovers what a thread that stopped in mid-update has left hidden. Visits every word.
  void advertise_all();

  bool crosses_fence(size_t first, size_t count) const {
    return first >> fence_shift_ != (first + count - 1) >> fence_shift_;
  }
  std::span<const Word> words() const { return {words_, word_count_}; }
  bool is_free(size_t unit) const { return (words_[unit / 32].load() >> unit % 32 & 1) != 0; }
  bool is_advertised(size_t word) const;

 private:
  bool clear(size_t first, size_t count);
  uint32_t continuation(size_t word) const;
  size_t free_from(size_t first, size_t enough) const;
  size_t free_below(size_t end, size_t enough) const;
  unsigned reach_of(size_t word) const;
  void correct(size_t first, size_t last);

  // Sequentially consistent, for the hints' sake. That includes the release and acquire which
  // hand a run's contents from its last owner to its next.
  Word* words_ = nullptr;
  size_t word_count_ = 0;
  unsigned fence_shift_ = 0;
  MaxTree reach_;  // the hints
};

}  // namespace hugeslab::heap
