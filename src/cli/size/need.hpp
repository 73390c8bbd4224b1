// How large an arena would have held what this one has held, without growing.
#pragma once

#include <algorithm>

#include "os/units.hpp"
#include "report/report.hpp"

namespace hugeslab::cli {

// A little more than each further SuperSlab of an arena takes.
inline constexpr size_t kBytesPerMetadataByte = 50;

inline size_t need_of(const report::Arena& arena) {
  size_t need = 0;
  for (const report::Node& node : arena.nodes) {
    // The peak leaves out gaps that no later block fitted into. The lack of room shows them. So
    // does growth, once the last SuperSlab at each of its ends, which may be all but unused, is
    // taken off.
    const uint64_t reach = less(node.grown_reach_bytes, 2 * kHugePage);
    const uint64_t outgrown = reach != 0 ? node.arena_bytes + reach : 0;
    const uint64_t used = std::max({node.peak_bytes, node.arena_bytes - node.room_bytes, outgrown});
    // Growth keeps its metadata outside.
    need += used + less(used, node.arena_bytes) / kBytesPerMetadataByte;
  }
  return need;
}

}  // namespace hugeslab::cli
