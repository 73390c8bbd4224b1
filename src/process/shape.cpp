#include "process/shape.hpp"

#include <algorithm>

namespace hugeslab::process {

std::vector<heap::Shape::Cpu> assign_cpus(std::span<const heap::NodeMemory> parts,
                                          const os::Topology& topology) {
  std::vector<heap::Shape::Cpu> cpus;
  for (const os::Topology::Cpu& cpu : topology.cpus) {
    auto part = std::ranges::find(parts, cpu.node, &heap::NodeMemory::id);
    const bool away = part == parts.end();
    if (away) {
      part = std::ranges::min_element(
          parts, {}, [&](const auto& other) { return os::node_distance(cpu.node, other.id); });
    }
    cpus.push_back({static_cast<uint8_t>(part - parts.begin()), away});
  }
  return cpus;
}

size_t range_alignment(std::span<const heap::NodeMemory> parts, size_t page_size) {
  size_t least = SIZE_MAX;
  for (const heap::NodeMemory& part : parts) least = std::min(least, part.arena.size());
  for (const size_t alignment : {page_size, kHugePage}) {
    if (alignment <= least / 4) return alignment;
  }
  return 0;
}

std::vector<heap::NodeMemory> back_to_back(char* start, const config::Plan& plan) {
  if (plan.size() > heap::Heap::kMaxNodes) throw Error("an arena can span at most 64 nodes");
  std::vector<heap::NodeMemory> parts;
  for (const config::NodePages& part : plan) {
    parts.push_back({.id = part.node, .arena = {start, plan.bytes(part)}});
    start += plan.bytes(part);
  }
  return parts;
}

heap::Shape shared_shape(std::span<const heap::NodeMemory> parts,
                         std::span<const heap::Shape::Cpu> cpus, size_t page_size) {
  return {.nodes = parts,
          .cpus = cpus,
          .boundary_bytes = kRangeBytes,
          .first_block_alignment = range_alignment(parts, page_size),
          .shared = true};
}

lease::Layout own_layout(bool checked) { return {heap::kLayoutVersion, checked, HUGESLAB_VERSION}; }

}  // namespace hugeslab::process
