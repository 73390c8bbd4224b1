// The hugetlb controller's limits on this process.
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

// The limit with the least room, over this cgroup and those above it; nothing if there is none.
std::optional<CgroupLimit> tightest_cgroup_limit();

}  // namespace hugeslab::lease
