#pragma once

#include <cstddef>

namespace hugeslab {

inline constexpr size_t KiB = 1024;
inline constexpr size_t MiB = 1024 * KiB;
inline constexpr size_t GiB = 1024 * MiB;

inline constexpr size_t kHugePage = 2 * MiB;
inline constexpr size_t kPoolPageSizes[] = {kHugePage, GiB};
inline constexpr size_t kCacheLine = 64;

// The most that a Linux kernel can be configured for.
inline constexpr unsigned kMaxCpus = 8192;
inline constexpr unsigned kMaxNodes = 1024;

constexpr size_t ceil_div(size_t value, size_t unit) { return (value + unit - 1) / unit; }
constexpr size_t round_up(size_t value, size_t unit) { return ceil_div(value, unit) * unit; }
constexpr size_t round_down(size_t value, size_t unit) { return value / unit * unit; }
// `amount - part`, or zero: for counters that are read while they move.
constexpr size_t less(size_t amount, size_t part) { return amount > part ? amount - part : 0; }

}  // namespace hugeslab
