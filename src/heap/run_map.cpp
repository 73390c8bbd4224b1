#include "heap/run_map.hpp"

namespace hugeslab::heap {
namespace {

// The longest run of ones, up to 31, by binary search and without a branch.
unsigned longest_run(uint32_t bits) {
  uint32_t starts[5] = {bits};  // where 1, 2, 4, 8 and 16 ones start
  for (unsigned step = 1; step < 5; ++step) {
    starts[step] = starts[step - 1] & starts[step - 1] >> (1U << (step - 1));
  }
  uint32_t best = ~uint32_t{0};
  unsigned length = 0;
  for (unsigned step = 5; step-- != 0;) {
    const uint32_t longer = best & starts[step] >> length;
    const uint32_t found = -static_cast<uint32_t>(longer != 0);
    best = longer | (best & ~found);
    length += 1U << step & found;
  }
  return length;
}

// Where `count` ones start, for 1 to 32.
uint64_t starts_of(uint64_t bits, size_t count) {
  const size_t doubled = std::bit_floor(count);
  for (size_t length = 1; length < 32; length *= 2) bits &= bits >> (length & (doubled - 1));
  return bits & bits >> (count - doubled);
}

}  // namespace

void RunMap::place(Layout& layout, size_t units, size_t fence) {
  word_count_ = ceil_div(units, 32);
  fence_shift_ = std::countr_zero(fence);
  words_ = layout.take<Word>(word_count_);
  reach_.place(layout, word_count_);
}

void RunMap::release(size_t first, size_t count) {
  for_each_word(first, count, [&](size_t word, uint32_t mask) {
    words_[word].fetch_or(mask);
    return true;
  });
  advertise(first, count);
}

// Everyone claims upwards, so of two claims that overlap, one succeeds.
bool RunMap::claim(size_t first, size_t count) {
  if (first + count > word_count_ * 32 || crosses_fence(first, count)) return false;
  const size_t claimed = for_each_word(first, count, [&](size_t word, uint32_t mask) {
    uint32_t free = words_[word].load();
    do {
      if ((free & mask) != mask) return false;
    } while (!words_[word].compare_exchange_weak(free, free & ~mask));
    return true;
  });
  if (claimed == count) {
    advertise(first, count);
  } else if (claimed != 0) {
    release(first, claimed);
  }
  return claimed == count;
}

size_t RunMap::claim_lowest(size_t count, const Placement& placement) {
  const unsigned reach = std::min<size_t>(count, MaxTree::kMax);
  for (size_t word = reach_.lowest(reach); word != kNone;) {
    size_t at = word * 32;
    while (at / 32 == word) {
      const uint64_t window = words_[word].load() | uint64_t{continuation(word)} << 32;
      const uint32_t starts = starts_of(window, std::min(count, kShortRun));
      at += starts >> at % 32 == 0 ? 32 - at % 32 : std::countr_zero(starts >> at % 32);
      at += -(at + placement.phase) & (placement.alignment - 1);
      if (at / 32 != word) break;
      if (const size_t free = free_from(at, count); free < count) {
        at += std::max<size_t>(free, 1);
      } else if (claim(at, count)) {
        return at;
      }
    }
    word = reach_.lowest(reach, at / 32);
  }
  return kNone;
}

size_t RunMap::claim_in_word(size_t word, size_t count) {
  while (true) {
    const uint64_t window = words_[word].load() | uint64_t{continuation(word)} << 32;
    const uint32_t starts = starts_of(window, count);
    if (starts == 0) return kNone;
    const size_t first = word * 32 + std::bit_width(starts) - 1;
    if (claim(first, count)) return first;
  }
}

// The next word, as far as a run may go on into it.
uint32_t RunMap::continuation(size_t word) const {
  return word + 1 < word_count_ && !crosses_fence(word * 32, 33) ? words_[word + 1].load() : 0;
}

// The length of the free run from `first`, or any length from `enough` up.
size_t RunMap::free_from(size_t first, size_t enough) const {
  size_t word = first / 32;
  size_t length = std::countr_one(words_[word].load() >> first % 32);
  while (length < enough && first + length == (word + 1) * 32) {
    length += std::countr_one(continuation(word++));
  }
  return length;
}

unsigned RunMap::reach_of(size_t word) const {
  const uint32_t free = words_[word].load();
  const unsigned top = std::countl_one(free);
  const size_t onwards = top == 0 ? 0 : free_from(word * 32 + 32 - top, MaxTree::kMax);
  return std::clamp<size_t>(onwards, longest_run(free), MaxTree::kMax);
}

// Follows every change. It also reaches the words before, from which a free run leads up to it.
// Of two threads that change neighbouring runs, at least one sees both changes.
void RunMap::advertise(size_t first, size_t count) {
  size_t word = first / 32;
  uint32_t before = words_[word].load() | ~uint32_t{0} << first % 32;
  while (before == ~uint32_t{0} && word > 0 && first - word * 32 < MaxTree::kMax) {
    before = words_[word - 1].load();
    word -= before >> 31;
  }
  reach_.refresh(word, (first + count - 1) / 32, [&](size_t each) { return reach_of(each); });
}

void RunMap::advertise_all() {
  reach_.refresh(0, word_count_ - 1, [&](size_t each) { return reach_of(each); }, true);
}

bool RunMap::is_advertised(size_t word) const {
  const unsigned reach = reach_of(word);
  return (reach == 0 || reach_.lowest(reach, word) == word) &&
         (reach == MaxTree::kMax || reach_.lowest(reach + 1, word) != word);
}

}  // namespace hugeslab::heap
