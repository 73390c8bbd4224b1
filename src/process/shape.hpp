// What a heap is told of an arena and of the machine. The daemon builds a shared arena's heap and
// its holders join it, so both take it from here.
#pragma once

#include <span>
#include <vector>

#include "heap/heap.hpp"
#include "lease/protocol.hpp"
#include "os/topology.hpp"

namespace hugeslab::process {

// The kernel's limit for one buffer registered with io_uring.
inline constexpr size_t kRangeBytes = GiB;

// A CPU whose node has no part gets the nearest one.
std::vector<heap::Shape::Cpu> assign_cpus(std::span<const heap::NodeMemory> parts,
                                          const os::Topology& topology);

// DPDK registers only whole pages. What the metadata leaves of its last page is then lost, so a
// page may be at most a quarter of a node's part.
size_t range_alignment(std::span<const heap::NodeMemory> parts, size_t page_size);

// The parts of a shared arena, which lie as they do in its file.
std::vector<heap::NodeMemory> back_to_back(char* start, const config::Plan& plan);
heap::Shape shared_shape(std::span<const heap::NodeMemory> parts,
                         std::span<const heap::Shape::Cpu> cpus, size_t page_size);
lease::Layout own_layout(bool checked);

}  // namespace hugeslab::process
