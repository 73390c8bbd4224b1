// The cgroups' limits on this process.
#pragma once

#include <cstddef>
#include <optional>
#include <string>

namespace hugeslab::lease {

struct CgroupLimit {
  std::string file;  // such as /sys/fs/cgroup/pod/hugetlb.2MB.max
  size_t bytes = 0;
  size_t room = 0;  // bytes that can still be charged
};

// The hugetlb limit with the least room, over this cgroup and those above it, if there is one.
std::optional<CgroupLimit> tightest_cgroup_limit();

// The same for ordinary memory. Its `room` means little, since the page cache gives way.
std::optional<CgroupLimit> lowest_memory_limit();

}  // namespace hugeslab::lease
