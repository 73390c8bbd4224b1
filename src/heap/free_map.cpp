#include "heap/free_map.hpp"

namespace hugeslab::heap {
namespace {

// Hints count units up to 64, and eights from there. Longer spans than this are all alike.
constexpr size_t kLongest = 64 + 8 * (MaxTree::kMax - 64);

constexpr unsigned hint_of(size_t length) {
  return length < 64 ? length : 64 + (std::min(length, kLongest) - 64) / 8;
}

// Hints know no alignment. After so many words whose spans lack it, a search turns to spans that
// are long enough to hold the request at any phase.
constexpr unsigned kMisalignedWords = 4;

// Where `count` ones start, for 1 to 64.
uint64_t starts_of(uint64_t bits, size_t count) {
  size_t length = 1;
  for (; 2 * length <= count; length *= 2) bits &= bits >> length;
  return bits & bits >> (count - length);
}

}  // namespace

void FreeMap::lay_out(Layout& layout, size_t units, size_t boundary) {
  HUGESLAB_ASSERT(boundary >= 64 && std::has_single_bit(boundary));
  word_count_ = ceil_div(units, 64);
  boundary_shift_ = std::countr_zero(boundary);
  words_ = layout.take<Word>(word_count_);
  hints_.lay_out(layout, word_count_);
}

// Raises the hints from one look at the span that has come about. Of the threads that released its
// parts, the last sees all of it.
void FreeMap::release(size_t first, size_t count) {
  const size_t last = first + count - 1;
  HUGESLAB_ASSERT(last / 64 < word_count_ && !is_free(first) && !is_free(last));
  uint64_t mask = ~uint64_t{0} << first % 64;
  if (first / 64 != last / 64) {
    words_[first / 64].fetch_or(std::exchange(mask, ~uint64_t{0}));
    // A word that is all ours needs no atomic, but one must come before the look.
    for (Word& word : std::span(words_ + first / 64 + 1, words_ + last / 64))
      word.store(mask, std::memory_order_release);
  }
  words_[last / 64].fetch_or(mask & ~uint64_t{0} >> ~last % 64);
  const size_t start = first - free_below(first, kLongest);
  const size_t end = last + free_from(last, kLongest);
  hints_.raise(start / 64, last / 64,
               [&](size_t word) { return hint_of(end - std::max(start, word * 64)); });
}

// Everyone claims upwards, so of two claims that overlap, one succeeds.
bool FreeMap::claim(size_t first, size_t count) {
  HUGESLAB_ASSERT(count != 0);
  if (first + count > word_count_ * 64 || crosses_boundary(first, count)) return false;
  const auto win = [](Word& word, uint64_t mask) {
    uint64_t free = word.load();
    while ((free & mask) == mask && !word.compare_exchange_weak(free, free & ~mask)) continue;
    return (free & mask) == mask;
  };
  const size_t last = first + count - 1;
  const uint64_t low = ~uint64_t{0} << first % 64;
  const uint64_t high = ~uint64_t{0} >> ~last % 64;
  Word* word = words_ + first / 64;
  Word* const last_word = words_ + last / 64;
  if (!win(*word, word == last_word ? low & high : low)) return false;
  if (word != last_word) {
    for (++word; word != last_word; ++word) {
      if (uint64_t all = ~uint64_t{0}; !word->compare_exchange_strong(all, 0)) break;
    }
    if (word != last_word || !win(*word, high)) {
      release(first, (word - words_) * 64 - first);
      return false;
    }
  }
  // Otherwise one search would meet a dead end in each of the words that are all ours.
  hints_.zero(ceil_div(first, 64), (first + count) / 64);
  return true;
}

size_t FreeMap::find_lowest(size_t count, Alignment alignment, size_t from) {
  return search<true>(count, alignment, from);
}

size_t FreeMap::find_highest(size_t count, Alignment alignment) {
  HUGESLAB_ASSERT(count <= 64 && alignment.units <= 32);
  return search<false>(count, alignment, word_count_ * 64 - 1);
}

// From the unit `bound` on, in one direction.
template <bool kUpwards>
size_t FreeMap::search(size_t count, Alignment alignment, size_t bound) {
  HUGESLAB_ASSERT(count != 0 && std::has_single_bit(alignment.units));
  if (alignment.units != 1) [[unlikely]] {
    size_t far = bound;
    size_t at = scan<kUpwards>(count, alignment, count, bound, kMisalignedWords);
    if (at == kNone) at = scan<kUpwards>(count, alignment, count + alignment.units - 1, far, kNone);
    if (at != kNone) return at;
  }
  return scan<kUpwards>(count, alignment, count, bound, kNone);
}

// Tries so many `words` whose hints promise that `length`, and moves the bound past them.
template <bool kUpwards>
size_t FreeMap::scan(size_t count, Alignment alignment, size_t length, size_t& bound,
                     size_t words) {
  while (bound < word_count_ * 64 && words-- != 0) {
    const size_t word = hints_.find<kUpwards>(hint_of(length), bound / 64);
    if (word == kNone) break;
    if constexpr (kUpwards) {
      bound = std::max(bound, word * 64);
      if (const size_t at = lowest_in(word, count, alignment, bound); at != kNone) return at;
    } else {
      uint64_t starts = starts_in(word, count);
      if (alignment.units != 1) [[unlikely]] {
        starts &= ~uint64_t{0} / ((uint64_t{1} << alignment.units) - 1)
                  << -alignment.phase % alignment.units;
      }
      if (starts != 0) return word * 64 + std::bit_width(starts) - 1;
      bound = word * 64 - 1;
    }
    correct(word);
  }
  return kNone;
}

// Moves `at` past the word if no span starts in it.
size_t FreeMap::lowest_in(size_t word, size_t count, Alignment alignment, size_t& at) const {
  const uint64_t all_starts = starts_in(word, std::min<size_t>(count, 64));
  while (at / 64 == word) {
    const uint64_t starts = all_starts >> at % 64;
    at += starts == 0 ? 64 - at % 64 : std::countr_zero(starts);
    at += -(at + alignment.phase) & (alignment.units - 1);
    if (at / 64 != word) break;
    const size_t free = free_from(at, count);
    if (free >= count) return at;
    at += std::max<size_t>(free, 1);
  }
  return kNone;
}

size_t FreeMap::claim_lowest(size_t count, Alignment alignment) {
  size_t first = kNone;
  while ((first = find_lowest(count, alignment)) != kNone && !claim(first, count)) continue;
  return first;
}

// The next word, as far as a span may go on into it.
uint64_t FreeMap::continuation(size_t word) const {
  return word + 1 < word_count_ && !crosses_boundary(word * 64, 65) ? words_[word + 1].load() : 0;
}

size_t FreeMap::free_from(size_t first, size_t enough) const {
  const size_t length = std::countr_one(words_[first / 64].load() >> first % 64);
  if (length >= enough || length != 64 - first % 64) return length;
  const size_t fence = ((first >> boundary_shift_) + 1) << boundary_shift_;
  const Word* const end =
      words_ + std::min({word_count_, fence / 64, ceil_div(first + enough, 64)});
  const Word* word = words_ + first / 64 + 1;
  uint64_t free = 0;
  while (word != end && ~(free = word->load()) == 0) ++word;
  return (word - words_) * 64 - first + (word != end ? std::countr_one(free) : 0);
}

size_t FreeMap::free_below(size_t end, size_t enough) const {
  size_t start = end;
  while (start != 0 && end - start < enough && !crosses_boundary(start - 1, 2)) {
    const size_t length = std::countl_one(words_[(start - 1) / 64].load() << -start % 64);
    start -= length;
    if (length == 0 || start % 64 != 0) break;
  }
  return end - start;
}

// For a count of 1 to 64.
uint64_t FreeMap::starts_in(size_t word, size_t count) const {
  const uint64_t free = words_[word].load();
  if (count == 1) return free;
  // A span that goes on into the next word starts among this one's top units.
  const size_t top = std::countl_one(free);
  const size_t short_by = less(count - 1, std::countr_one(continuation(word)));
  const uint64_t crossing =
      top == 0 ? 0 : ~uint64_t{0} << -top % 64 & ~uint64_t{0} >> short_by % 64;
  return starts_of(free, count) | crossing;
}

unsigned FreeMap::hint_for(size_t word) const {
  uint64_t free = words_[word].load();
  const unsigned top = std::countl_one(free);
  size_t longest = top == 0 ? 0 : free_from(word * 64 + 64 - top, kLongest);
  while (free != 0 && longest < 64) {
    const uint64_t past = free + (free & -free);  // the carry runs through the lowest span
    longest = std::max<size_t>(longest, std::countr_zero(past) - std::countr_zero(free));
    free &= past;
  }
  return hint_of(longest);
}

void FreeMap::correct(size_t word) {
  hints_.correct(word, [&] { return hint_for(word); });
}

void FreeMap::advertise_all(size_t first, size_t count) {
  for (size_t word = first / 64; word < ceil_div(first + count, 64); ++word) {
    if (const unsigned hint = hint_for(word); hint != 0) {
      hints_.raise(word, word, [&](size_t) { return hint; });
    }
  }
}

bool FreeMap::is_advertised(size_t word) const { return hints_.leads_to(word, hint_for(word)); }

}  // namespace hugeslab::heap
