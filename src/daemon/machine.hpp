// The host as the daemon and the command see it.
#pragma once

#include <cstddef>
#include <vector>

#include "os/topology.hpp"

namespace hugeslab::daemon {

// From hwloc, whatever this process's cpuset, so HWLOC_SYNTHETIC and HWLOC_XMLFILE can describe
// another machine. Throws Error.
os::Topology discover_topology();

// The kernel's pool of 2 MiB pages, or one node's part of it.
struct KernelPool {
  size_t total = 0;
  size_t free = 0;
  size_t surplus = 0;   // of the total: these leave the pool once they are freed
  size_t reserved = 0;  // of the free: promised to mappings. Not counted per node.

  size_t persistent() const { return total - surplus; }
};

inline constexpr char kPoolDir[] = "/sys/kernel/mm/hugepages/hugepages-2048kB/";

// All zero where the kernel has no such pool.
KernelPool read_pool();
KernelPool read_pool(unsigned node);

// Bytes that could become huge pages without starving the node: free memory and caches, less a
// margin.
size_t spare_memory(unsigned node);

// Ascending.
std::vector<unsigned> nodes_with_memory();

}  // namespace hugeslab::daemon
