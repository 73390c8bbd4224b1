// What the host offers this process. The library, the daemon and the command all ask here, so that
// they agree.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <map>
#include <optional>
#include <string>

namespace hugeslab::os {

// Why something can't be had.
struct Obstacle {
  std::string cause;  // a clause
  std::string fix;    // a sentence
};

// Nothing if madvise gets this process transparent pages of 2 MiB. Without /sys there is no
// telling, and no obstacle.
std::optional<Obstacle> thp_obstacle();
// The setting for that size: "always", "madvise" or "never". Empty if there is none to read.
std::string thp_mode();

// Nothing if mbind, get_mempolicy and set_mempolicy are safe to call; they may still fail. Under a
// seccomp filter the first call finds out in a short-lived child, so make it before mapping an
// arena, and only where there are several nodes.
std::optional<Obstacle> placement_obstacle();
inline constexpr char kAllowPlacement[] =
    "In a unit that filters system calls, add `SystemCallFilter=mbind get_mempolicy "
    "set_mempolicy`. In Docker, add `--cap-add SYS_NICE`.";

// Distributions backport, so these try the call and ignore the kernel's version. Each takes a few
// microseconds and no page. Where a call can't be tried, there is no obstacle.
std::optional<Obstacle> populate_obstacle();      // MADV_POPULATE_WRITE, for every arena
std::optional<Obstacle> leased_child_obstacle();  // mremap of pool pages
std::optional<Obstacle> exact_fork_obstacle();    // MADV_DONTNEED on pool pages

// One of the kernel's pools, or one node's part of it. It has a pool for each of kPoolPageSizes.
struct KernelPool {
  size_t total = 0;
  size_t free = 0;
  size_t surplus = 0;   // of the total: these leave the pool once they are freed
  size_t reserved = 0;  // of the free: promised to mappings. Not counted per node.

  size_t persistent() const { return total - surplus; }
};

// Its folder in /sys, with a slash at the end.
std::string pool_dir(size_t page_bytes);
std::string pool_dir(size_t page_bytes, unsigned node);

// Nothing if the kernel has such a pool. Without /sys there is no telling, and no obstacle.
std::optional<Obstacle> pool_obstacle(size_t page_bytes);

// All zero where the kernel has no such pool.
KernelPool read_pool(size_t page_bytes);
KernelPool read_pool(size_t page_bytes, unsigned node);

// The node's free pages that are promised to no mapping.
size_t available_pages(size_t page_bytes, unsigned node);

// Pages that could join the pool without starving the node: free memory and caches, less a margin.
size_t obtainable_pages(size_t page_bytes, unsigned node);

// "2M" or "1G". The kernel's command line, cgroups and Kubernetes each add their own ending.
std::string page_label(size_t page_bytes);

// "boot with `...`", for a pool of so many pages on each node.
std::string boot_advice(size_t page_bytes, const std::map<unsigned, size_t>& pages);

struct CgroupLimit {
  std::string file;  // such as /sys/fs/cgroup/pod/hugetlb.2MB.max
  size_t bytes = 0;
  size_t room = 0;  // bytes that can still be charged
};

// The hugetlb limit with the least room, over this cgroup and those above it, if there is one.
std::optional<CgroupLimit> tightest_hugetlb_limit(size_t page_bytes);

// The same for ordinary memory. Its `room` means little, since the page cache gives way.
std::optional<CgroupLimit> lowest_memory_limit();

// Whether pool pages count against the memory limits of whoever filled them. They do where cgroup2
// is mounted with memory_hugetlb_accounting, as systemd 259 and later have it.
bool pool_counts_as_memory();

// Nothing unless that is so, and a memory limit could never hold so many bytes of them. The limits
// are those of the given process, or else of this one.
std::optional<Obstacle> pool_charge_obstacle(size_t bytes, pid_t process = 0);

// The limit behind a pool page's fault that has just failed with ENOMEM, where they count.
std::optional<Obstacle> failed_pool_charge(size_t page_bytes);

// The number that a file of /proc or /sys starts with, or 0.
size_t read_count(const std::string& path);

}  // namespace hugeslab::os
