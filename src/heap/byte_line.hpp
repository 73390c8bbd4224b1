// A cache line of bytes that threads write one by one, and read all at once.
#pragma once

#include "heap/layout.hpp"
#include "os/rseq.hpp"

namespace hugeslab::heap {

struct alignas(kCacheLine) ByteLine {
  // Either index may run on into the lines that follow.
  std::atomic_ref<uint8_t> byte(size_t index) { return std::atomic_ref(bytes()[index]); }
  std::atomic_ref<uint64_t> word(size_t index) {
    return std::atomic_ref(this[index / 8].words[index % 8]);
  }
  uint8_t* bytes() { return reinterpret_cast<uint8_t*>(words); }

  // A bit for each byte that is at least `value`. Neither is over 127, or `value` is 128.
  uint64_t at_least(unsigned value) {
#if defined(HUGESLAB_TOP_BITS) && !defined(HUGESLAB_TSAN)
    return os::arch::top_bits(bytes(), 128 - value);
#else
    uint64_t bits = 0;
    for (size_t index = 0; index < 64; ++index)
      bits |= uint64_t{byte(index).load() >= value} << index;
    return bits;
#endif
  }

  // A guess while others write, so it is left unsynchronised and the compiler can vectorise it.
  __attribute__((no_sanitize("thread"))) unsigned greatest() {
    uint8_t most = 0;
    for (size_t index = 0; index < 64; ++index)
      most = bytes()[index] > most ? bytes()[index] : most;
    return most;
  }

  void clear() {
    for (size_t index = 0; index < 8; ++index) word(index).store(0, std::memory_order_relaxed);
  }

  uint64_t words[8];
};

}  // namespace hugeslab::heap
