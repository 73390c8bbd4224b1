#include "cli/compare/family.hpp"

#include <fmt/format.h>
#include <linux/kcmp.h>
#include <sys/syscall.h>

#include <algorithm>
#include <ctime>
#include <map>

#include "cli/inspect/procfs.hpp"
#include "os/file.hpp"

namespace hugeslab::cli {
namespace {

// A file of /proc/PID with lines such as "Pss:  12 kB".
class Sizes {
 public:
  Sizes(pid_t pid, const char* name)
      : text_(os::read_file(fmt::format("/proc/{}/{}", pid, name)).value_or("")) {}

  uint64_t operator[](std::string_view key) const {
    const size_t at = text_.find(fmt::format("\n{}:", key));
    if (at == std::string::npos) return 0;
    return std::strtoull(&text_[at + key.size() + 2], nullptr, 10) * KiB;
  }

 private:
  std::string text_;
};

// As after vfork.
bool is_in_parents_memory(pid_t pid) {
  return syscall(SYS_kcmp, pid, procfs::stat(pid).parent, KCMP_VM, 0, 0) == 0;
}

}  // namespace

Family::Family() {
  const std::vector<pid_t> all = procfs::ids_in("/proc");
  strangers_.insert(all.begin(), all.end());
}

const std::set<pid_t>& Family::descendants_of(pid_t ancestor) {
  const std::vector<pid_t> all = procfs::ids_in("/proc");
  const auto has_gone = [&](pid_t pid) { return !std::ranges::binary_search(all, pid); };
  std::erase_if(strangers_, has_gone);
  std::erase_if(members_, has_gone);

  std::map<pid_t, pid_t> parents;
  for (const pid_t pid : all) {
    if (pid != ancestor && !strangers_.contains(pid) && !members_.contains(pid)) {
      parents[pid] = procfs::stat(pid).parent;
    }
  }
  // Ids wrap around, so a child may come before its parent. One whose parent has just ended is
  // left for the next look.
  const auto place = [&](const auto& entry) {
    const auto [pid, parent] = entry;
    if (parent == ancestor || members_.contains(parent)) return members_.insert(pid).second;
    return strangers_.contains(parent) && strangers_.insert(pid).second;
  };
  while (std::erase_if(parents, place) != 0) continue;
  return members_;
}

Footprint footprint_of(const std::set<pid_t>& processes) {
  // These are counters. For shares, the kernel has to walk the page tables.
  if (processes.size() == 1) {
    const Sizes sizes(*processes.begin(), "status");
    return {sizes["VmRSS"], sizes["HugetlbPages"]};
  }
  Footprint total;
  uint64_t shared_pool_bytes = 0;
  for (const pid_t pid : processes) {
    if (is_in_parents_memory(pid)) continue;
    const Sizes sizes(pid, "smaps_rollup");
    total.ordinary_bytes += sizes["Pss"];
    total.pool_bytes += sizes["Private_Hugetlb"];
    shared_pool_bytes = std::max(shared_pool_bytes, sizes["Shared_Hugetlb"]);
  }
  total.pool_bytes += shared_pool_bytes;
  return total;
}

double cpu_seconds_of(pid_t pid) {
  clockid_t clock = 0;
  timespec used = {};
  if (clock_getcpuclockid(pid, &clock) != 0 || clock_gettime(clock, &used) != 0) return 0;
  return static_cast<double>(used.tv_sec) + static_cast<double>(used.tv_nsec) / 1e9;
}

}  // namespace hugeslab::cli
