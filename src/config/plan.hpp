// Where an arena's pages go on a given machine.
#pragma once

#include <vector>

#include "config/config.hpp"
#include "os/topology.hpp"

namespace hugeslab::config {

struct NodePages {
  unsigned node = 0;
  size_t pages = 0;  // of 2 MiB

  bool operator==(const NodePages&) const = default;
};

// One instance, by ascending node; every entry has at least one page.
using Plan = std::vector<NodePages>;

// Throws Error if the arena names a core that doesn't exist.
Plan plan(const Arena& arena, const os::Topology& topology);

}  // namespace hugeslab::config
