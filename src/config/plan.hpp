// Where an arena's pages go on a given machine.
#pragma once

#include <vector>

#include "config/config.hpp"
#include "os/topology.hpp"

namespace hugeslab::config {

struct NodePages {
  unsigned node = 0;
  size_t pages = 0;

  bool operator==(const NodePages&) const = default;
};

// One instance, by ascending node; every entry has at least one page.
struct Plan : std::vector<NodePages> {
  using vector::vector;

  size_t bytes() const;
  size_t bytes(const NodePages& part) const { return part.pages * page_size; }
  // Whether each part of `other` fits in the same node's part of this, on the same size of page.
  bool covers(const Plan& other) const;

  bool operator==(const Plan&) const = default;

  size_t page_size = kHugePage;
};

// The cores that the arena names, or every online CPU. Both of these throw Error if it names a
// core that doesn't exist.
std::vector<unsigned> cores_of(const Arena& arena, const os::Topology& topology);
Plan plan(const Arena& arena, const os::Topology& topology);

// The bytes that the arena asks for on a node, before they are rounded up to pages.
size_t share_of(const Arena& arena, size_t cores_on_node, size_t cores);

size_t total_pages(const Plan& plan);

// What a daemon on this file holds: all instances of all reserved arenas.
size_t reserved_bytes(const Config& file, const os::Topology& topology);

}  // namespace hugeslab::config
