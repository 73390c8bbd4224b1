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

// Raises the hints from one look at the run that has come about. Of the threads that released its
// parts, the last sees all of it.
void RunMap::release(size_t first, size_t count) {
  for_each_word(first, count, [&](size_t word, uint32_t mask) {
    words_[word].fetch_or(mask);
    return true;
  });
  const size_t last = first + count - 1;
  const size_t start = first - free_below(first, MaxTree::kMax);
  const size_t end = last + free_from(last, MaxTree::kMax);
  reach_.refresh(start / 32, last / 32, [&](size_t word, size_t hint) {
    return std::clamp<size_t>(end - std::max(start, word * 32), hint, MaxTree::kMax);
  });
}

bool RunMap::claim(size_t first, size_t count) {
  if (!clear(first, count)) return false;
  correct(first, first + count - 1);
  return true;
}

// Everyone claims upwards, so of two claims that overlap, one succeeds.
bool RunMap::clear(size_t first, size_t count) {
  if (first + count > word_count_ * 32 || crosses_fence(first, count)) return false;
  const size_t claimed = for_each_word(first, count, [&](size_t word, uint32_t mask) {
    uint32_t free = words_[word].load();
    do {
      if ((free & mask) != mask) return false;
    } while (!words_[word].compare_exchange_weak(free, free & ~mask));
    return true;
  });
  if (claimed != count && claimed != 0) release(first, claimed);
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
      if (at >= placement.below) return kNone;
      if (at / 32 != word) break;
      if (const size_t free = free_from(at, count); free < count) {
        at += std::max<size_t>(free, 1);
      } else if (claim(at, count)) {
        return at;
      }
    }
    correct(word * 32, word * 32);
    word = reach_.lowest(reach, at / 32);
  }
  return kNone;
}

size_t RunMap::claim_in_word(size_t word, size_t count) {
  while (true) {
    const uint64_t window = words_[word].load() | uint64_t{continuation(word)} << 32;
    const uint32_t starts = starts_of(window, count);
    if (starts == 0) break;
    const size_t first = word * 32 + std::bit_width(starts) - 1;
    if (clear(first, count)) return first;
  }
  correct_around(word);
  return kNone;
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

// The same for the run that ends just before `end`. It overlooks fences, so it may err high.
size_t RunMap::free_below(size_t end, size_t enough) const {
  size_t start = end;
  while (start != 0 && end - start < enough) {
    const size_t length = std::countl_one(words_[(start - 1) / 32].load() << -start % 32);
    start -= length;
    if (length == 0 || start % 32 != 0) break;
  }
  return end - start;
}

unsigned RunMap::reach_of(size_t word) const {
  const uint32_t free = words_[word].load();
  if (free == 0) return 0;
  const unsigned top = std::countl_one(free);
  const size_t onwards = top == 0 ? 0 : free_from(word * 32 + 32 - top, MaxTree::kMax);
  return std::clamp<size_t>(onwards, longest_run(free), MaxTree::kMax);
}

// Makes the hints exact for these units' words, and for those from which a free run leads up to
// them. A release that this misses will see what it wrote, and raise that.
void RunMap::correct(size_t first, size_t last) {
  const size_t start = first - free_below(first, MaxTree::kMax);
  reach_.refresh(start / 32, last / 32, [&](size_t word, size_t) { return reach_of(word); });
}

void RunMap::correct_around(size_t word) {
  correct(word * 32, std::min(word + 1, word_count_ - 1) * 32);
}

void RunMap::advertise_all() {
  reach_.refresh(0, word_count_ - 1, [&](size_t word, size_t) { return reach_of(word); }, true);
}

bool RunMap::is_advertised(size_t word) const {
  const unsigned reach = reach_of(word);
  return reach == 0 || reach_.lowest(reach, word) == word;
}

}  // namespace hugeslab::heap
