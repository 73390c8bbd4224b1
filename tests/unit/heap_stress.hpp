// A load for many threads that notices a block with two owners, and the means to harass it.
#pragma once

#include <sched.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <ctime>
#include <random>
#include <vector>

#include "heap/heap.hpp"
#include "os/error.hpp"
#include "os/log.hpp"

namespace hugeslab::heap {

// The start of a live block. Its last byte is marked too.
struct Stamp {
  static Stamp* put(void* block, size_t size) {
    auto* const stamp = static_cast<Stamp*>(block);
    // Reads what the last owner left, which remove() has cleared.
    if (stamp->mark == stamp->live()) os::die("%p was handed out twice", block);
    *stamp = {stamp->live(), size};
    if (size > sizeof(Stamp)) static_cast<uint8_t*>(block)[size - 1] = size % 251;
    return stamp;
  }

  void check() const {
    if (mark != live() ||
        (size > sizeof(Stamp) && reinterpret_cast<const uint8_t*>(this)[size - 1] != size % 251)) {
      os::die("%p was overwritten", static_cast<const void*>(this));
    }
  }

  void* remove() {
    check();
    *static_cast<volatile uintptr_t*>(&mark) = 0;  // not a dead store, even before free()
    return this;
  }

  uintptr_t live() const { return reinterpret_cast<uintptr_t>(this) * 0x9e3779b97f4a7c15; }

  uintptr_t mark;
  size_t size;
};

// Where threads leave blocks for each other to free.
using Exchange = std::array<std::atomic<Stamp*>, 512>;

// One thread's load. `Allocator` has Rig's allocate, reallocate and release.
template <class Allocator>
class Churn {
 public:
  Churn(Allocator& allocator, Exchange& exchange, unsigned seed)
      : allocator_(allocator), exchange_(exchange), random_(seed + 1) {}
  Churn(const Churn&) = delete;
  // The last one to go leaves the exchange empty.
  ~Churn() {
    for (Stamp* stamp : held_) release(stamp);
    for (auto& place : exchange_) release(place.exchange(nullptr));
  }

  void step() {
    Stamp*& slot = held_[below(held_.size())];
    const size_t choice = below(64);
    if (choice == 0) {
      burst();
    } else if (choice < 16) {
      slot = exchange_[below(exchange_.size())].exchange(slot, std::memory_order_acq_rel);
    } else if (choice < 18 && slot != nullptr) {
      reallocate(slot);
    } else {
      release(slot);
      const size_t size = some_size();
      slot = stamp(choice < 20 ? allocate_zeroed(size) : allocator_.allocate(size), size);
    }
  }

  void check() const {
    for (const Stamp* stamp : held_) {
      if (stamp != nullptr) stamp->check();
    }
  }

  size_t failures() const { return failures_; }
  size_t below(size_t limit) { return random_() % limit; }

 private:
  // Mostly tiny, and now and then mid or large. About 3 KiB on average.
  size_t some_size() {
    const size_t kind = below(256);
    return sizeof(Stamp) + below(kind == 0 ? 640 * KiB : kind < 24 ? 32 * KiB : 512);
  }

  Stamp* stamp(void* block, size_t size) {
    if (block != nullptr) return Stamp::put(block, size);
    ++failures_;
    return nullptr;
  }

  void release(Stamp* stamp) {
    if (stamp != nullptr) allocator_.release(stamp->remove());
  }

  void* allocate_zeroed(size_t size) {
    const size_t alignment = kMinAlignment << below(4) * below(4);
    auto* const block = static_cast<char*>(
        allocator_.allocate(Request{.size = size, .alignment = alignment, .zeroed = true}));
    if (block != nullptr && (reinterpret_cast<uintptr_t>(block) % alignment != 0 ||
                             (block[sizeof(uintptr_t)] | block[size - 1]) != 0)) {
      os::die("%p is not aligned, or not zeroed", static_cast<void*>(block));
    }
    return block;
  }

  void reallocate(Stamp*& slot) {
    const size_t before = slot->size;
    const size_t size = some_size();
    void* const moved = allocator_.reallocate(slot->remove(), size);
    if (moved != nullptr && static_cast<Stamp*>(moved)->size != before) {
      os::die("%p lost its contents", moved);
    }
    failures_ += moved == nullptr;
    slot = moved != nullptr ? Stamp::put(moved, size) : Stamp::put(slot, before);
  }

  // More of one size than a front holds, so that pools fill and runs open and retire.
  void burst() {
    const size_t size = sizeof(Stamp) << below(10);
    const size_t count = below(std::min(burst_.size(), 512 * KiB / size));
    size_t got = 0;
    while (got < count && (burst_[got] = stamp(allocator_.allocate(size), size)) != nullptr) ++got;
    for (size_t index = 0; index < got; ++index) release(burst_[index]);
  }

  Allocator& allocator_;
  Exchange& exchange_;
  std::minstd_rand random_;
  std::array<Stamp*, 256> held_ = {};
  std::array<Stamp*, 1024> burst_ = {};
  size_t failures_ = 0;
};

inline std::vector<unsigned> allowed_cpus() {
  cpu_set_t set;
  if (sched_getaffinity(0, sizeof set, &set) != 0) throw_errno("sched_getaffinity");
  std::vector<unsigned> cpus;
  for (unsigned cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &set)) cpus.push_back(cpu);
  }
  return cpus;
}

// Moves the calling thread.
inline void migrate_to(unsigned cpu) {
  cpu_set_t set;
  CPU_ZERO(&set);
  CPU_SET(cpu, &set);
  if (sched_setaffinity(0, sizeof set, &set) != 0) throw_errno("sched_setaffinity");
}

// Interrupts the thread that made it.
class Alarm {
 public:
  using Handler = void(int, siginfo_t*, void* context);

  explicit Alarm(Handler* handler) {
    struct sigaction action = {};
    action.sa_sigaction = handler;
    action.sa_flags = SA_SIGINFO | SA_RESTART;
    sigevent event = {};
    event.sigev_notify = SIGEV_THREAD_ID;
    event.sigev_signo = SIGALRM;
    event._sigev_un._tid = gettid();
    if (sigaction(SIGALRM, &action, nullptr) != 0 ||
        timer_create(CLOCK_MONOTONIC, &event, &timer_) != 0) {
      throw_errno("can't make a timer");
    }
  }
  Alarm(const Alarm&) = delete;
  ~Alarm() { timer_delete(timer_); }

  void once(long ns) { set({.it_interval = {}, .it_value = {0, ns}}); }
  void every(long ns) { set({.it_interval = {0, ns}, .it_value = {0, ns}}); }

 private:
  void set(const itimerspec& times) { timer_settime(timer_, 0, &times, nullptr); }

  timer_t timer_ = {};
};

}  // namespace hugeslab::heap
