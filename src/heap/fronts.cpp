#include "heap/fronts.hpp"

namespace hugeslab::heap {

void Fronts::reset(size_t cpus, bool rseq) {
  HUGESLAB_ASSERT(cpus != 0 && cpus <= kMaxCpus);
  for (size_t cpu = 0; cpu < cpus_; ++cpu) {
    distance_[cpu].store(0);
    by_cpu_[cpu].store(nullptr);
  }
  cpus_ = cpus;
  area_ = rseq ? os::rseq_area() : 0;
  divert(false);
}

bool Fronts::install(Front& front) {
  HUGESLAB_ASSERT(front.cpu < cpus_ && size_t(distance_to(front)) > kMaxClosed);
  if (Front* none = nullptr; !by_cpu_[front.cpu].compare_exchange_strong(none, &front))
    return false;
  // If a drain has been quicker, that opens it.
  if (ptrdiff_t unopened = 0; uses_rseq()) {
    distance_[front.cpu].compare_exchange_strong(unopened, distance_to(front));
  }
  return true;
}

bool Fronts::push_batch(Front& front, unsigned tag, void* const* blocks, size_t count) {
  const uint32_t top = front.stacks[tag].top;
  return top + count <= front.bounds[tag].ceiling &&
         move(front, tag, top, top + count, front.slot(top + 1), blocks, count);
}

bool Fronts::pop_batch(Front& front, unsigned tag, void** out, size_t count) {
  const uint32_t top = front.stacks[tag].top;
  return top >= front.bounds[tag].floor + count &&
         move(front, tag, top, top - count, out, front.slot(top - count + 1), count);
}

// Copies and commits, if the stack's top is still `top`. What happened to the stack since that was
// read doesn't matter, because the copy is inside the section or the claim.
bool Fronts::move(Front& front, unsigned tag, uint32_t top, uint32_t new_top, void** to,
                  void* const* from, size_t count) {
  HUGESLAB_ASSERT(new_top >= front.bounds[tag].floor && new_top <= front.bounds[tag].ceiling);
  if (count == 0) return true;
#ifdef HUGESLAB_RSEQ
  if (uses_rseq()) [[likely]]
    return os::arch::move<offsets()>(area_, this, &front, tag, top, new_top, to, from, count);
#endif
  void* nobody = nullptr;
  if (!front.claimant.compare_exchange_strong(nobody, __builtin_thread_pointer(),
                                              std::memory_order_acquire)) {
    return false;
  }
  const bool unchanged = front.stacks[tag].top == top;
  if (unchanged) {
    std::copy_n(from, count, to);
    // A fork or a death must not leave the new top without the blocks.
    std::atomic_signal_fence(std::memory_order_release);
    front.stacks[tag].top = new_top;
  }
  front.claimant.store(nullptr, std::memory_order_release);
  return unchanged;
}

bool Fronts::close(Front& front) {
  if (!uses_rseq()) return true;
  std::atomic<ptrdiff_t>& distance = distance_[front.cpu];
  for (ptrdiff_t seen = distance; seen != kMaxClosed;) {
    const ptrdiff_t closers = seen == distance_to(front) ? 0 : seen;
    if (distance.compare_exchange_weak(seen, closers + kCloser)) return true;
  }
  return false;
}

// One block at a time, which is all that a thief keeps from the others if it stops. The top of a
// closed stack only falls, so it can't come back to a value that a thief has seen.
void* Fronts::steal(Front& front, unsigned tag) {
  void* block = nullptr;
  if (!uses_rseq()) return pop_batch(front, tag, &block, 1) ? block : nullptr;
  for (uint32_t top = 0; (top = front.stacks[tag].top) != front.bounds[tag].floor;) {
    block = *front.slot(top);
    if (front.stacks[tag].top.replace(top, top - 1)) return block;
  }
  return nullptr;
}

// Release: a section that finds the front finds its stacks as the thieves left them.
void Fronts::reopen(Front& front) {
  std::atomic<ptrdiff_t>& distance = distance_[front.cpu];
  // It is open already in the child of a fork that a signal handler made during this drain.
  for (ptrdiff_t seen = distance; uses_rseq() && seen != distance_to(front);) {
    HUGESLAB_ASSERT(seen >= kCloser && seen <= kMaxClosed);
    if (distance.compare_exchange_weak(seen, seen == kCloser ? distance_to(front) : seen - kCloser))
      return;
  }
}

void Fronts::recover() {
  for (unsigned cpu = 0; cpu < cpus_; ++cpu) {
    Front* const front = of(cpu);
    if (front == nullptr) continue;
    if (uses_rseq()) distance_[cpu].store(distance_to(*front));
    // This thread's own claim stands: it forked in a signal handler, and will go on with it.
    if (front->claimant != __builtin_thread_pointer()) front->claimant = nullptr;
  }
}

}  // namespace hugeslab::heap
