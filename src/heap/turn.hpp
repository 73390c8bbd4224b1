// Threads that find no room take turns to make some. Otherwise each of them would grow the heap,
// and one would grow it while another was still emptying the caches.
//
// It is not a lock: nothing depends on it but the amount of growth. So when a thread stands still
// for too long, the others go on without it.
#pragma once

#include <algorithm>
#include <utility>

#include "heap/layout.hpp"
#include "os/clock.hpp"

namespace hugeslab::heap {

class Turn {
 public:
  static constexpr int64_t kPatienceNs = 30'000'000;

  // Returns the caller's ticket, or 0 if `is_served()` came true while it waited.
  template <class Served>
  uint64_t take(Served is_served) {
    Patience patience;
    const uint64_t futile = futile_;
    for (uint64_t turn = turn_.load(), seen = 0;; turn = turn_.load()) {
      if (const uint64_t now = turn + progress_; std::exchange(seen, now) != now) patience.renew();
      // After two turns in vain growth is unlikely, and one that keeps trying must not starve us.
      if (turn % 2 == 0 || futile_ - futile >= 2 || !patience.nap()) {
        const uint64_t ticket = (turn + 1) | 1;
        if (turn_.compare_exchange_strong(turn, ticket)) return ticket;
      } else if (is_served()) {
        return 0;
      }
    }
  }
  void note_progress() { progress_.bump(); }
  void end(uint64_t ticket, bool made_room) {
    if (!made_room) futile_.add(1);
    turn_.compare_exchange_strong(ticket, ticket + 1);
  }

  // Brackets work that needs no turn, but meanwhile holds blocks on their way to their runs.
  template <class Work>
  void reclaiming(Work work) {
    const uint64_t era = reclaimers_.fetch_add(1) / kEra;
    work();
    for (uint64_t now = reclaimers_.load(); now / kEra == era;) {
      if (reclaimers_.compare_exchange_weak(now, now - 1)) break;
    }
  }
  void await_reclaimers() {
    for (Patience patience; reclaimers_.load() % kEra != 0;) {
      note_progress();  // or those who wait for this thread would give up when it does
      if (!patience.nap()) return forget_reclaimers();
    }
  }

  // In the child of a fork, where the other threads are gone.
  void reset() {
    turn_ = (turn_ | 1) + 1;
    forget_reclaimers();
  }

 private:
  static constexpr uint64_t kEra = uint64_t{1} << 32;

  // Naps get longer, so that a crowd of waiters leaves the CPU to the thread that they wait for.
  class Patience {
   public:
    bool nap() {
      if (left_ns_ <= 0) return false;
      os::nap(nap_ns_);
      left_ns_ -= nap_ns_;
      nap_ns_ = std::min<int64_t>(2 * nap_ns_, 2'000'000);
      return true;
    }
    void renew() { left_ns_ = kPatienceNs; }

   private:
    int64_t nap_ns_ = 20'000;
    int64_t left_ns_ = kPatienceNs;
  };

  void forget_reclaimers() {
    uint64_t now = reclaimers_.load();
    while (!reclaimers_.compare_exchange_weak(now, round_down(now, kEra) + kEra)) continue;
  }

  std::atomic<uint64_t> turn_ = 0;  // odd while it is somebody's
  Relaxed<uint64_t> progress_;
  Relaxed<uint64_t> futile_;  // turns that made no room
  std::atomic<uint64_t> reclaimers_ =
      0;  // their number, in an era that ends when they are forgotten
};

}  // namespace hugeslab::heap
