#include "os/host.hpp"

#include <linux/mempolicy.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>

#include "os/file.hpp"
#include "os/memory.hpp"
#include "os/own_call.hpp"
#include "os/topology.hpp"

namespace hugeslab::os {
namespace {

// The word in brackets of "always [madvise] never".
std::string chosen_word(const std::string& path) {
  const std::string text = read_file(path).value_or("");
  const size_t start = text.find('[') + 1;
  return text.substr(start, text.find(']') - start);
}

// Since Linux 6.8 each size has a switch of its own, which usually defers to the main one.
constexpr char kOwnThpSwitch[] = "/sys/kernel/mm/transparent_hugepage/hugepages-2048kB/enabled";

const char* thp_switch() {
  const std::string own = chosen_word(kOwnThpSwitch);
  return own.empty() || own == "inherit" ? "/sys/kernel/mm/transparent_hugepage/enabled"
                                         : kOwnThpSwitch;
}

// A filter can't be read, and what it does to a call can't be caught, so a child tries. It has no
// exit signal, which hides it from the program's wait(). It does not share our memory: before
// Linux 5.16, its death would be ours.
bool child_survives_placement() {
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  const long child = own_call(SYS_clone, 0, nullptr, nullptr, nullptr, nullptr);
  if (child == 0) {
    syscall(SYS_prctl, PR_SET_DUMPABLE, 0, 0, 0, 0);
    syscall(SYS_mbind, nullptr, 0, MPOL_DEFAULT, nullptr, 0, 0);
    syscall(SYS_get_mempolicy, nullptr, nullptr, 0, nullptr, 0);
    syscall(SYS_set_mempolicy, MPOL_DEFAULT, nullptr, 0);
    syscall(SYS_exit_group, 0);
  }
  int status = -1;
  if (child > 0) syscall(SYS_wait4, child, &status, __WCLONE, nullptr);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  return status == 0;
}

// Empty on a kernel without NUMA, whose only node is the whole machine.
std::string numa_dir(unsigned node) {
  const std::string nodes = "/sys/devices/system/node";
  if (node == 0 && access(nodes.c_str(), F_OK) != 0) return "";
  return nodes + "/node" + std::to_string(node);
}

std::string pool_folder(size_t page_bytes) {
  return "/hugepages/hugepages-" + std::to_string(page_bytes / KiB) + "kB/";
}

KernelPool read_pool_at(const std::string& dir) {
  const auto count = [&](const char* name) { return read_count(dir + name); };
  // A surplus page that is freed lowers two counters, so read until the total stands still.
  for (;;) {
    const KernelPool pool = {count("nr_hugepages"), count("free_hugepages"),
                             count("surplus_hugepages"), count("resv_hugepages")};
    if (pool.total == count("nr_hugepages")) return pool;
  }
}

}  // namespace

size_t read_count(const std::string& path) {
  return std::strtoull(read_file(path).value_or("").c_str(), nullptr, 10);
}

std::string thp_mode() { return chosen_word(thp_switch()); }

std::optional<Obstacle> thp_obstacle() {
  // With pages of 16 or 64 KiB, the main switch is for a larger size.
  const size_t size = read_count("/sys/kernel/mm/transparent_hugepage/hpage_pmd_size");
  if (size > kHugePage && access(kOwnThpSwitch, F_OK) != 0) {
    return Obstacle{"this kernel has pages of " + std::to_string(page_size() / KiB) +
                        " KiB, and its transparent huge pages are of " +
                        std::to_string(size / MiB) + " MiB, not 2",
                    "Use Linux 6.9 or later, a kernel with pages of 4 KiB, or another backing."};
  }
  const std::string file = thp_switch();
  const std::string mode = chosen_word(file);
  if (mode == "never") {
    return Obstacle{"transparent huge pages are off",
                    "Run `echo madvise > " + file + "`, and have that done at each boot."};
  }
  if (mode.empty() && access("/sys/kernel/mm", F_OK) == 0 &&
      access("/sys/kernel/mm/transparent_hugepage", F_OK) != 0 && errno == ENOENT) {
    return Obstacle{"this kernel has no transparent huge pages",
                    "Use one with CONFIG_TRANSPARENT_HUGEPAGE, or another backing."};
  }
  if (prctl(PR_GET_THP_DISABLE, 0, 0, 0, 0) == 1) {
    return Obstacle{"transparent huge pages are off for this process",
                    "Start it from one that does not call prctl(PR_SET_THP_DISABLE)."};
  }
  return std::nullopt;
}

std::optional<Obstacle> placement_obstacle() {
  enum Verdict { kUntried, kSafe, kFatal };
  static std::atomic<Verdict> verdict = kUntried;  // threads that race both find the same
  if (prctl(PR_GET_SECCOMP, 0, 0, 0, 0) == 0) return std::nullopt;
  if (verdict == kUntried) verdict = child_survives_placement() ? kSafe : kFatal;
  if (verdict == kSafe) return std::nullopt;
  return Obstacle{"a seccomp filter forbids the calls that place memory on a node",
                  kAllowPlacement};
}

std::string pool_dir(size_t page_bytes) { return "/sys/kernel/mm" + pool_folder(page_bytes); }

std::string pool_dir(size_t page_bytes, unsigned node) {
  const std::string dir = numa_dir(node);
  return dir.empty() ? pool_dir(page_bytes) : dir + pool_folder(page_bytes);
}

std::optional<Obstacle> pool_obstacle(size_t page_bytes) {
  const std::string dir = pool_dir(page_bytes);
  if (access("/sys/kernel/mm", F_OK) != 0 || access(dir.c_str(), F_OK) == 0 || errno != ENOENT) {
    return std::nullopt;
  }
  return Obstacle{
      "this machine has no such huge pages (there is no " + dir + ')',
      page_bytes == kHugePage
          ? R"(Use a kernel with CONFIG_HUGETLBFS, or backing = "thp".)"
          : "Remove page_size. A virtual machine on x86-64 needs the CPU flag pdpe1gb."};
}

KernelPool read_pool(size_t page_bytes) { return read_pool_at(pool_dir(page_bytes)); }

KernelPool read_pool(size_t page_bytes, unsigned node) {
  return read_pool_at(pool_dir(page_bytes, node));
}

size_t available_pages(size_t page_bytes, unsigned node) {
  const KernelPool all = read_pool(page_bytes);
  return std::min(read_pool(page_bytes, node).free, less(all.free, all.reserved));
}

std::string page_label(size_t page_bytes) { return page_bytes == GiB ? "1G" : "2M"; }

// Without hugepagesz, the count would be of the default size, which may be 1 GiB. No call tells
// whether the kernel knows the form with nodes.
std::string boot_advice(size_t page_bytes, const std::map<unsigned, size_t>& pages) {
  std::string by_node;
  size_t most = 0;
  for (const auto& [node, count] : pages) {
    if (!by_node.empty()) by_node += ',';
    by_node += std::to_string(node) + ':' + std::to_string(count);
    most = std::max(most, count);
  }
  const size_t nodes = nodes_with_memory().size();
  const std::string start = "`hugepagesz=" + page_label(page_bytes) + " hugepages=";
  const std::string evenly = start + std::to_string(most * nodes) + '`';
  if (nodes == 1) return "boot with " + evenly;
  return "boot with " + start + by_node + "` (before Linux 5.16, with " + evenly +
         ", which is spread over all nodes)";
}

size_t obtainable_pages(size_t page_bytes, unsigned node) {
  const std::string dir = numa_dir(node);
  const std::string text = read_file((dir.empty() ? "/proc" : dir) + "/meminfo").value_or("");
  const auto bytes = [&](const char* label) -> size_t {
    const size_t at = text.find(label);
    if (at == std::string::npos) return 0;
    return std::strtoull(&text[at + std::strlen(label)], nullptr, 10) * KiB;
  };
  const size_t spare = bytes("MemFree:") + bytes("Active(file):") + bytes("Inactive(file):") +
                       bytes("SReclaimable:");
  return (spare - std::min({spare, bytes("MemTotal:") / 16, 256 * MiB})) / page_bytes;
}

}  // namespace hugeslab::os
