// Packet buffers that are taken and given back together, as a poll loop does.
#pragma once

#include <array>
#include <cstdio>

#include "schedule.hpp"

namespace hugeslab::bench {

inline constexpr size_t kBurst = 32;
inline constexpr size_t kBurstBlock = 2048;

// An operation is one burst, there and back. No buffer is touched.
template <class Take, class Give>
Result in_bursts(const Options& options, Take take, Give give) {
  pin(0);
  return on_one_thread(options, 1, [&] {
    std::array<void*, kBurst> blocks;
    for (size_t left = kRound; left > 0; --left) {
      if (!take(blocks.data())) fail("out of memory");
      asm volatile("" : : "r"(blocks.data()) : "memory");  // or inlined calls would cancel out
      give(blocks.data());
    }
    return kRound;
  });
}

inline void print_time(const Result& result) {
  std::printf("%.2f\n", result.timed.seconds * 1e9 / result.timed.operations);
}

}  // namespace hugeslab::bench
