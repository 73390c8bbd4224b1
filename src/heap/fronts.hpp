// How this process's threads reach their fronts: in rseq sections, or portably by claiming one for
// an operation. Any operation may decline, and then has changed nothing.
#pragma once

#include <cstddef>

#include "heap/front.hpp"
#include "os/rseq.hpp"

namespace hugeslab::heap {

// The same section serves the entry points and, once those are diverted, the code behind them.
enum class Path { kDirect, kDiverted };

class Fronts {
 public:
  // The fast paths. They decline before start-up, without rseq and during a drain.
  [[gnu::always_inline]] inline bool pop(Path path, size_t tag, void*& block);
  [[gnu::always_inline]] inline os::arch::Pushed push(void* block, os::arch::Found& found);
  // Adds to a count of that CPU's front.
  [[gnu::always_inline]] static inline bool add(ptrdiff_t area, uint32_t cpu,
                                                Relaxed<size_t>& count, ptrdiff_t amount);
  bool add(const Front& front, Relaxed<size_t>& count, ptrdiff_t amount) const {
    const ptrdiff_t area = area_;
    return area != 0 && add(area, front.cpu, count, amount);
  }
  // The front that those would find, or else the closed one. The thread may move on at once.
  [[gnu::always_inline]] inline Front& open_here() const;

  // Forgets the fronts it had. No other thread may be in a slow path.
  void reset(size_t cpus, bool rseq);
  // False if its CPU has got another meanwhile.
  bool install(Front& front);
  // Whether pop() declines on the direct path. Other threads may be running.
  void divert(bool diverted = true) { direct_area_ = diverted ? 0 : ptrdiff_t{area_}; }
  bool uses_rseq() const { return area_ != 0; }

  // A CPU that was added after start-up counts as the first.
  unsigned cpu() const {
    const unsigned cpu = os::current_cpu(area_);
    return cpu < cpus_ ? cpu : 0;
  }
  size_t cpus() const { return cpus_; }
  // Null until the CPU has needed one.
  Front* of(unsigned cpu) const { return by_cpu_[cpu].load(std::memory_order_acquire); }

  // All or nothing. The caller has seen that the blocks are of the front's node, and keeps to the
  // stack's limit; only its ceiling is enforced.
  bool push_batch(Front& front, unsigned tag, void* const* blocks, size_t count);
  bool pop_batch(Front& front, unsigned tag, void** out, size_t count);

  // Any number of threads may keep a front closed, and none waits for another. Once end_sections()
  // has returned true, each may steal from it. Null if the stack is empty.
  bool close(Front& front);
  bool end_sections() const { return !uses_rseq() || os::rseq_fence(); }
  void* steal(Front& front, unsigned tag);
  void reopen(Front& front);
  bool is_closed(const Front& front) const {
    return uses_rseq() && distance_[front.cpu] != distance_to(front);
  }

  // In a forked child, for the threads that are gone.
  void recover();

 private:
  // A closed front's distance counts those who keep it so. Each of these leads into the zeros.
  static constexpr ptrdiff_t kCloser = sizeof(void*);
  static constexpr ptrdiff_t kMaxClosed = 256 * kCloser;

  static constexpr os::arch::Offsets offsets();
  ptrdiff_t distance_to(const Front& front) const {
    return static_cast<ptrdiff_t>(reinterpret_cast<uintptr_t>(&front) -
                                  reinterpret_cast<uintptr_t>(this));
  }
  bool move(Front& front, unsigned tag, uint32_t top, uint32_t new_top, void** to,
            void* const* from, size_t count);

  Front closed_;  // first, so that a distance of 0 leads to it
  [[maybe_unused]] char more_zeros_[kMaxClosed] = {};
  // A copy of os::rseq_area() saves each call a dependent load. Zero without sections.
  Relaxed<ptrdiff_t> area_;
  Relaxed<ptrdiff_t> direct_area_;  // the same, unless it is diverted
  size_t cpus_ = 0;
  // From here to each CPU's open front. Threads without rseq come with CPU -2 or -1.
  [[maybe_unused]] std::atomic<ptrdiff_t> unregistered_[2] = {};
  std::atomic<ptrdiff_t> distance_[kMaxCpus] = {};
  std::atomic<Front*> by_cpu_[kMaxCpus] = {};
};

#ifdef HUGESLAB_RSEQ

constexpr os::arch::Offsets Fronts::offsets() {
  return {.distances = offsetof(Fronts, distance_),
          .first_tile = offsetof(Front, first_tile),
          .tile_count = offsetof(Front, tile_count),
          .tags = offsetof(Front, tags),
          .stacks = offsetof(Front, stacks)};
}

bool Fronts::pop(Path path, size_t tag, void*& block) {
  const ptrdiff_t area = path == Path::kDirect ? direct_area_ : area_;
  if (area == 0) [[unlikely]]
    return false;
  return os::arch::pop<offsets()>(area, this, tag, block);
}

os::arch::Pushed Fronts::push(void* block, os::arch::Found& found) {
  found.area = area_;
  if (found.area == 0) [[unlikely]]
    return os::arch::Pushed::kNo;
  found.front = this;
  found.tile = reinterpret_cast<uintptr_t>(block) >> kTileShift;
  return os::arch::push<offsets()>(found, block);
}

bool Fronts::add(ptrdiff_t area, uint32_t cpu, Relaxed<size_t>& count, ptrdiff_t amount) {
  return os::arch::add(area, cpu, &count, amount);
}

#else

bool Fronts::pop(Path, size_t, void*&) { return false; }
os::arch::Pushed Fronts::push(void*, os::arch::Found&) { return os::arch::Pushed::kNo; }
bool Fronts::add(ptrdiff_t, uint32_t, Relaxed<size_t>&, ptrdiff_t) { return false; }

#endif

Front& Fronts::open_here() const {
  const ptrdiff_t area = area_;
  const int cpu = area != 0 ? os::rseq_cpu(area) : -1;
  const ptrdiff_t distance = cpu >= 0 ? distance_[cpu].load(std::memory_order_acquire) : 0;
  // Whatever the count of closers, so that the front is aligned.
  const uintptr_t front = reinterpret_cast<uintptr_t>(this) + (distance & -ptrdiff_t{kCacheLine});
  return *reinterpret_cast<Front*>(front);
}

}  // namespace hugeslab::heap
