// A lock-free bitmap of free units, from which runs of consecutive units are claimed.
// For slabs, a word of the map is a SuperSlab.
#pragma once

#include <algorithm>

#include "heap/hint_sets.hpp"

namespace hugeslab::heap {

// Where a run may lie.
struct Placement {
  size_t alignment = 1;  // (first + phase) is a multiple of this power of two
  size_t phase = 0;
  size_t fence = kNone;  // the run crosses no multiple of this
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
  static constexpr size_t kShortRun = 8;

  // No unit is free at first.
  void place(Layout& layout, size_t units);

  void release(size_t first, size_t count);

  // These very units, all or none.
  bool claim(size_t first, size_t count);

  // First fit. Returns the first unit, or kNone if no such run is free.
  size_t claim_lowest(size_t count, const Placement& placement = {});

  // Short runs, in bounded time: the highest word up to `at_most` that surely has room, and the
  // highest run within a word.
  size_t word_with_room(size_t count, size_t at_most = kNone) const;
  size_t claim_in_word(size_t word, size_t count);

  std::span<const Word> words() const { return {words_, word_count_}; }
  bool is_free(size_t unit) const { return (words_[unit / 32].load() >> unit % 32 & 1) != 0; }
  bool is_advertised(size_t word) const;

 private:
  void advertise(size_t word);
  size_t first_used(size_t from, size_t limit) const;

  // Sequentially consistent, for the hints' sake. That includes the release and acquire which
  // hand a run's contents from its last owner to its next.
  Word* words_ = nullptr;
  size_t word_count_ = 0;
  HintSets hints_;  // set k: the words that have a free run of 2^k
};

}  // namespace hugeslab::heap
