// What has happened to a heap that an operator should hear of, even after its traces are gone.
#pragma once

#include <ctime>

#include "heap/layout.hpp"

namespace hugeslab::heap {

struct Event {
  void note() {
    const int64_t now = std::time(nullptr);
    first.replace(0, now);
    last = now;
    count.add(1);
  }

  Relaxed<uint64_t> count;
  Relaxed<int64_t> first;  // Unix time, or 0
  Relaxed<int64_t> last;
  Relaxed<bool> announced;
};

class Heap;

struct Events {
  // Tells on_first of an event that has happened, unless some thread has done so before.
  void announce(Event& event, size_t request_bytes) const {
    if (on_first == nullptr || event.count == 0 || event.announced) return;
    if (!event.announced.exchange(true)) on_first(*this, event, request_bytes);
  }

  Event growths;
  Event failures;
  Event spills;              // calls, where Node::spills counts blocks
  Relaxed<uint64_t> drains;  // that stopped other cores' fronts
  // Hears of the first of each event, on a thread that holds nothing of the heap.
  void (*on_first)(const Events& events, const Event& event, size_t request_bytes) = nullptr;
  // The last resort of a request that is about to fail. True if it may have made room.
  bool (*on_full)(Heap& heap) = nullptr;
};

}  // namespace hugeslab::heap
