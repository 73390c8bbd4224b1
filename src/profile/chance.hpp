// The arithmetic of sampling. Each allocated byte is picked with a chance of 1 / interval, whatever
// came before it, and a block is sampled if any of its bytes is.
//
// It is all in integers: malloc must not raise floating-point exceptions, nor bring in libm.
#pragma once

#include <cstdint>

#include "profile/layout.hpp"

namespace hugeslab::profile {

using Wide = unsigned __int128;

// SplitMix64's mixing function.
constexpr uint64_t scramble(uint64_t value) {
  value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
  value = (value ^ value >> 27) * 0x94d049bb133111eb;
  return value ^ value >> 31;
}

// The bytes before the next pick, from the exponential distribution by von Neumann's method: the
// falling run that starts with a uniform number x has an odd length with a chance of exp(-x).
constexpr uint64_t draw_distance(uint64_t& state, uint64_t interval) {
  const auto uniform = [&] { return scramble(state += 0x9e3779b97f4a7c15); };
  for (uint64_t whole = 0;; ++whole) {
    const uint64_t fraction = uniform();
    bool odd = true;
    for (uint64_t last = fraction, next = uniform(); next < last; last = next, next = uniform()) {
      odd = !odd;
    }
    if (odd) return whole * interval + (Wide{fraction} * interval >> 64);
  }
}

// 1 - exp(-size / interval), in units of 2^-64. It starts from a tiny piece of the block, where the
// chance is linear, and doubles the piece.
constexpr uint64_t chance_of(uint64_t size, uint64_t interval) {
  constexpr int kDoublings = 20;
  if (size / interval >= 32) return UINT64_MAX;
  uint64_t chance = (Wide{size} << (64 - kDoublings)) / interval;
  for (int step = 0; step < kDoublings; ++step) chance += chance - (Wide{chance} * chance >> 64);
  return chance;
}

// How many blocks a sample of that size stands for. The size is not zero.
constexpr uint64_t parts_of(uint64_t size, uint64_t interval) {
  const uint64_t chance = chance_of(size, interval);
  return ((Wide{kPartsPerBlock} << 64) + chance / 2) / chance;
}

static_assert(parts_of(64, 1 << 19) == 8192 * kPartsPerBlock + kPartsPerBlock / 2);
static_assert(parts_of(1 << 19, 1 << 19) == 405);  // 256 / (1 - 1/e)
static_assert(parts_of(1 << 30, 1 << 19) == kPartsPerBlock);

}  // namespace hugeslab::profile
