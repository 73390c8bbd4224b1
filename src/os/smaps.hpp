// Which pages back some anonymous memory. The kernel gives small ones in silence when it finds no
// huge one, and splits a huge one when it is written after a fork.
#pragma once

#include <cstdio>
#include <optional>

#include "os/units.hpp"

namespace hugeslab::os {

struct PageUse {
  size_t mapped_bytes = 0;
  size_t resident_bytes = 0;
  size_t huge_bytes = 0;
};

// Sums the mappings of a /proc/PID/smaps for which wanted(start, end) holds.
std::optional<PageUse> read_page_use(const char* path, auto wanted) {
  FILE* const smaps = std::fopen(path, "rce");  // c: no cancellation points
  if (smaps == nullptr) return std::nullopt;
  PageUse use;
  bool counts = false;
  for (char line[256]; std::fgets(line, sizeof line, smaps) != nullptr;) {
    size_t start = 0, end = 0, kib = 0;
    if (counts && std::sscanf(line, "Rss: %zu", &kib) == 1) {
      use.resident_bytes += kib * KiB;
    } else if (counts && std::sscanf(line, "AnonHugePages: %zu", &kib) == 1) {
      use.huge_bytes += kib * KiB;
    } else if (std::sscanf(line, "%zx-%zx ", &start, &end) == 2) {
      counts = wanted(start, end);
      if (counts) use.mapped_bytes += end - start;
    }
  }
  std::fclose(smaps);
  return use;
}

}  // namespace hugeslab::os
