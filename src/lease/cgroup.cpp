#include "lease/cgroup.hpp"

#include <algorithm>
#include <cstdlib>
#include <string_view>

#include "os/file.hpp"

namespace hugeslab::lease {
namespace {

struct Hierarchy {
  std::string_view marker;  // ahead of the path in /proc/self/cgroup
  const char* mount;
  const char* limit;
  const char* usage;
};

constexpr Hierarchy kHierarchies[] = {
    {"\n0::", "/sys/fs/cgroup", "max", "current"},
    {"\n0::", "/sys/fs/cgroup/unified", "max", "current"},
    {":hugetlb:", "/sys/fs/cgroup/hugetlb", "limit_in_bytes", "usage_in_bytes"},
};

// No limit is spelled "max", or as a number just under 2^63.
std::optional<size_t> read_bytes(const std::string& path) {
  const std::string text = os::read_file(path).value_or("");
  char* end = nullptr;
  const size_t bytes = std::strtoull(text.c_str(), &end, 10);
  if (end == text.c_str() || bytes >> 62 != 0) return std::nullopt;
  return bytes;
}

}  // namespace

std::optional<CgroupLimit> tightest_cgroup_limit() {
  const std::string groups = '\n' + os::read_file("/proc/self/cgroup").value_or("");
  std::optional<CgroupLimit> tightest;
  for (const Hierarchy& hierarchy : kHierarchies) {
    size_t start = groups.find(hierarchy.marker);
    if (start == std::string::npos) continue;
    start += hierarchy.marker.size();
    std::string group = groups.substr(start, groups.find('\n', start) - start);
    if (!group.ends_with('/')) group += '/';

    for (; group.starts_with('/'); group.resize(group.rfind('/') + 1)) {
      for (const char* counter : {"hugetlb.2MB.", "hugetlb.2MB.rsvd."}) {
        const std::string stem = hierarchy.mount + group + counter;
        const auto bytes = read_bytes(stem + hierarchy.limit);
        if (!bytes) continue;
        const size_t used = read_bytes(stem + hierarchy.usage).value_or(0);
        const size_t room = *bytes - std::min(*bytes, used);
        if (!tightest || room < tightest->room) tightest = {stem + hierarchy.limit, *bytes, room};
      }
      group.pop_back();
    }
  }
  return tightest;
}

}  // namespace hugeslab::lease
