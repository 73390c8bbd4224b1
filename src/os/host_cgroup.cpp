#include <algorithm>
#include <cstdlib>
#include <string_view>
#include <vector>

#include "os/file.hpp"
#include "os/host.hpp"

namespace hugeslab::os {
namespace {

struct Hierarchy {
  std::string marker;  // ahead of the path in /proc/self/cgroup
  std::string mount;
  const char* limit;
  const char* usage;
};

// No limit is spelled "max", or as a number just under 2^63.
std::optional<size_t> read_bytes(const std::string& path) {
  const std::string text = read_file(path).value_or("");
  char* end = nullptr;
  const size_t bytes = std::strtoull(text.c_str(), &end, 10);
  if (end == text.c_str() || bytes >> 62 != 0) return std::nullopt;
  return bytes;
}

std::vector<Hierarchy> both_versions(const std::string& controller) {
  return {
      {"\n0::", "/sys/fs/cgroup", "max", "current"},
      {"\n0::", "/sys/fs/cgroup/unified", "max", "current"},
      {':' + controller + ':', "/sys/fs/cgroup/" + controller, "limit_in_bytes", "usage_in_bytes"},
  };
}

// Of the process's cgroup and of those above it.
std::vector<CgroupLimit> limits(const std::vector<Hierarchy>& hierarchies,
                                std::initializer_list<std::string> counters, pid_t process = 0) {
  const std::string folder = "/proc/" + (process == 0 ? "self" : std::to_string(process));
  const std::string groups = '\n' + read_file(folder + "/cgroup").value_or("");
  std::vector<CgroupLimit> found;
  for (const Hierarchy& hierarchy : hierarchies) {
    size_t start = groups.find(hierarchy.marker);
    if (start == std::string::npos) continue;
    start += hierarchy.marker.size();
    std::string group = groups.substr(start, groups.find('\n', start) - start);
    if (!group.ends_with('/')) group += '/';

    for (; group.starts_with('/'); group.resize(group.rfind('/') + 1)) {
      const std::string folder = hierarchy.mount + group;
      for (const std::string& counter : counters) {
        const std::string stem = folder + counter;
        const auto bytes = read_bytes(stem + hierarchy.limit);
        if (!bytes) continue;
        const size_t used = read_bytes(stem + hierarchy.usage).value_or(0);
        found.push_back({stem + hierarchy.limit, *bytes, *bytes - std::min(*bytes, used)});
      }
      group.pop_back();
    }
  }
  return found;
}

std::optional<CgroupLimit> least(const std::vector<CgroupLimit>& all, size_t CgroupLimit::* key) {
  if (all.empty()) return std::nullopt;
  return std::ranges::min(all, {}, key);
}

constexpr char kPoolIsMemory[] =
    "this host counts huge pages against memory limits (memory_hugetlb_accounting)";

Obstacle too_low(const CgroupLimit& limit) {
  return {std::string(kPoolIsMemory) + ", and " + limit.file + " allows " +
              std::to_string(limit.bytes / MiB) + " MiB in all",
          std::string("Add the huge pages to that limit: ") +
              (limit.file.ends_with("high") ? "`MemoryHigh=`" : "`MemoryMax=`") +
              " in a unit or its slice, `limits.memory` in Kubernetes."};
}

}  // namespace

std::optional<CgroupLimit> tightest_hugetlb_limit(size_t page_bytes) {
  const std::string counter = "hugetlb." + page_label(page_bytes) + "B.";
  return least(limits(both_versions("hugetlb"), {counter, counter + "rsvd."}), &CgroupLimit::room);
}

std::optional<CgroupLimit> lowest_memory_limit() {
  return least(limits(both_versions("memory"), {"memory."}), &CgroupLimit::bytes);
}

// The option does nothing while the memory controller is on cgroup v1.
bool pool_counts_as_memory() {
  const std::string mounts = read_file("/proc/self/mounts", 64 * MiB).value_or("");
  return mounts.find(",memory_hugetlb_accounting") != std::string::npos &&
         read_file("/proc/self/cgroup").value_or("").find(":memory:") == std::string::npos;
}

// memory.high counts too: pool pages can't be reclaimed, so above it the process would crawl.
std::optional<Obstacle> pool_charge_obstacle(size_t bytes, pid_t process) {
  const std::vector<Hierarchy> both = {{"\n0::", "/sys/fs/cgroup", "max", "current"},
                                       {"\n0::", "/sys/fs/cgroup", "high", "current"}};
  const auto limit = least(limits(both, {"memory."}, process), &CgroupLimit::bytes);
  if (!limit || bytes < limit->bytes || !pool_counts_as_memory()) return std::nullopt;
  return too_low(*limit);
}

// A container does not see the limits above its own.
std::optional<Obstacle> failed_pool_charge(size_t page_bytes) {
  if (!pool_counts_as_memory()) return std::nullopt;
  const auto limit = least(limits(both_versions("memory"), {"memory."}), &CgroupLimit::room);
  if (limit && limit->room < page_bytes + kHugePage) return too_low(*limit);
  return Obstacle{std::string(kPoolIsMemory) + ", and one of this cgroup or above it is reached",
                  "Add the huge pages to the limit of the unit, its slice or the pod."};
}

}  // namespace hugeslab::os
