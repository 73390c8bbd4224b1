#include "heap/run_map.hpp"

namespace hugeslab::heap {
namespace {

constexpr unsigned kGrades = std::bit_width(RunMap::kShortRun);

// How many of the hint sets the word belongs in.
unsigned grade_of(uint32_t free) {
  unsigned grade = 0;
  for (; free != 0 && grade < kGrades; ++grade) free &= free >> (1U << grade);
  return grade;
}

}  // namespace

void RunMap::place(Layout& layout, size_t units) {
  word_count_ = ceil_div(units, 32);
  words_ = layout.take<Word>(word_count_);
  hints_.place(layout, layout, word_count_, kGrades);
}

void RunMap::release(size_t first, size_t count) {
  for_each_word(first, count, [&](size_t word, uint32_t mask) {
    words_[word].fetch_or(mask);
    advertise(word);
    return true;
  });
}

// Everyone claims upwards, so of two claims that overlap, one succeeds.
bool RunMap::claim(size_t first, size_t count) {
  if (first + count > word_count_ * 32) return false;
  const size_t claimed = for_each_word(first, count, [&](size_t word, uint32_t mask) {
    uint32_t free = words_[word].load();
    do {
      if ((free & mask) != mask) return false;
    } while (!words_[word].compare_exchange_weak(free, free & ~mask));
    advertise(word);
    return true;
  });
  if (claimed < count) release(first, claimed);
  return claimed == count;
}

size_t RunMap::claim_lowest(size_t count, const Placement& placement) {
  // However a run lies across words, one of them holds half of it or is wholly free.
  const unsigned set = std::bit_width(std::min(ceil_div(count, 2), kShortRun)) - 1;
  for (size_t word = hints_.lowest(set); word != kNone;) {
    size_t at = word * 32 - (word == 0 ? 0 : std::countl_one(words_[word - 1].load()));
    while (at < (word + 1) * 32) {
      const uint32_t free = words_[at / 32].load() >> at % 32;
      if (free == 0) {
        at = round_up(at + 1, 32);
        continue;
      }
      at += std::countr_zero(free);
      size_t first = at;
      if (placement.fence != kNone && count > placement.fence - at % placement.fence) {
        first = round_up(at, placement.fence);
      }
      first += -(first + placement.phase) & (placement.alignment - 1);
      if (placement.fence != kNone && count > placement.fence - first % placement.fence) {
        at = first + 1;
      } else if (const size_t used = first_used(at, first + count); used < first + count) {
        at = used + 1;
      } else if (claim(first, count)) {
        return first;
      }
    }
    word = hints_.lowest(set, at / 32);
  }
  return kNone;
}

size_t RunMap::word_with_room(size_t count, size_t at_most) const {
  return hints_.highest(std::bit_width(count - 1), at_most);
}

size_t RunMap::claim_in_word(size_t word, size_t count) {
  while (true) {
    uint32_t starts = words_[word].load();
    for (size_t length = 1; length < count; ++length) starts &= starts >> 1;
    if (starts == 0) return kNone;
    const size_t first = word * 32 + std::bit_width(starts) - 1;
    if (claim(first, count)) return first;
  }
}

bool RunMap::is_advertised(size_t word) const {
  for (unsigned set = 0; set < grade_of(words_[word].load()); ++set) {
    if (hints_.lowest(set, word) != word) return false;
  }
  return true;
}

// Follows every change of a word. Whoever wrote a hint from a stale grade sees the newer one
// afterwards and goes round again.
void RunMap::advertise(size_t word) {
  for (bool wrote = true; wrote;) {
    const unsigned grade = grade_of(words_[word].load());
    wrote = false;
    for (unsigned set = 0; set < kGrades; ++set) {
      if (hints_.contains(set, word) == (set < grade)) continue;
      wrote = true;
      if (set < grade) {
        hints_.insert(set, word);
      } else {
        hints_.erase(set, word);
      }
    }
  }
}

// The first unit from `from` on that is not free, or `limit` if that comes first.
size_t RunMap::first_used(size_t from, size_t limit) const {
  while (from < limit && from / 32 < word_count_) {
    if (const uint32_t used = ~words_[from / 32].load() >> from % 32; used != 0) {
      return std::min(from + std::countr_zero(used), limit);
    }
    from = round_up(from + 1, 32);
  }
  return std::min(from, limit);
}

}  // namespace hugeslab::heap
