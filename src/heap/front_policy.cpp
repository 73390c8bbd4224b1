#include "heap/front_policy.hpp"

namespace hugeslab::heap {

size_t FrontPolicy::before_refill() {
  class_.flushed = 0;
  class_.is_scattered = false;
  class_.feeds_pool = false;
  raise_limit(std::max(batch_, 2 * front_.room(tag_)));
  const size_t blocks = std::min(step(class_.refilled), front_.room(tag_) + 1);
  class_.refilled = class_.refilled + blocks;
  return blocks;
}

void FrontPolicy::after_flush(const Zone::Given& given, bool shrinking) {
  class_.feeds_pool = given.taker != front_.cpu;
  class_.is_scattered = given.scattered;
  class_.refilled = 0;
  class_.flushed = class_.flushed + given.blocks;
  if (!given.scattered) return raise_limit(step(class_.flushed));
  const size_t least = shrinking ? 0 : kScatteredWindow;
  raise_limit(least);
  // A stack that is in use runs dry long before it has overflowed by all that it can hold.
  if (shrinking || class_.flushed > 2 * (class_.ceiling - class_.floor)) {
    lower_limit(std::max(least, less(front_.room(tag_), given.blocks)));
  }
}

unsigned FrontPolicy::next_to_sweep(Front& front) {
  const unsigned tag = front.hand % kLastClass + 1;
  front.hand = tag;
  return tag;
}

// With the budget spent, busy classes that have more than their share give way too. They win the
// room back if they miss more.
bool FrontPolicy::is_idle() {
  const uint32_t top = front_.stacks[tag_].top;
  if (class_.swept_top == top) return true;
  class_.swept_top = top;
  if (!front_.is_starved && front_.granted_bytes <= budget_) return false;
  if (front_.room(tag_) * kClasses[tag_].size <= budget_ / kLastClass) return false;
  front_.is_starved = false;
  return true;
}

void FrontPolicy::after_sweep() {
  class_.swept_top = uint32_t{front_.stacks[tag_].top};
  lower_limit(std::max(front_.count(tag_), front_.room(tag_) / 2));
  front_.hand = tag_ - 1;
}

// The bytes are granted first and taken back last, so their sum never falls below zero.
void FrontPolicy::raise_limit(size_t wanted) {
  class_.swept_top = 0;  // it is in use, wherever its top comes to rest
  const size_t room = front_.room(tag_);
  wanted = std::min<size_t>(wanted, class_.ceiling - class_.floor);
  if (wanted <= room) return;
  const size_t size = kClasses[tag_].size;
  const size_t step = std::min(wanted - room, less(budget_, front_.granted_bytes) / size);
  if (room + step < wanted && size <= budget_ / 2) front_.is_starved = true;
  if (step == 0) return;
  front_.granted_bytes.add(step * size);
  if (!front_.stacks[tag_].limit.replace(class_.floor + room, class_.floor + room + step)) {
    front_.granted_bytes.subtract(step * size);
  }
}

void FrontPolicy::lower_limit(size_t kept) {
  const size_t room = front_.room(tag_);
  if (kept >= room || !front_.stacks[tag_].limit.replace(class_.floor + room, class_.floor + kept))
    return;
  HUGESLAB_ASSERT(front_.granted_bytes >= (room - kept) * kClasses[tag_].size);
  front_.granted_bytes.subtract((room - kept) * kClasses[tag_].size);
}

}  // namespace hugeslab::heap
