#include "lease/instance.hpp"

#include <linux/memfd.h>
#include <linux/mempolicy.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include <algorithm>
#include <vector>

#include "os/host.hpp"

namespace hugeslab::lease {
namespace {

using std::to_string;

// True if the machine or the cpuset leaves no other node, so that binding would change nothing.
bool is_only_node(unsigned node) {
  const std::string list = to_string(node) + '\n';
  const std::string status = os::read_file("/proc/self/status").value_or("");
  return os::read_file("/sys/devices/system/node/has_memory").value_or(list) == list ||
         status.find("Mems_allowed_list:\t" + list) != std::string::npos;
}

std::string subject(const config::Arena& arena) {
  return (arena.where.empty() ? "" : arena.where + ": ") + "arena \"" + arena.name + '"';
}

std::string mebibytes(size_t bytes) { return to_string(bytes / MiB) + " MiB"; }

std::string huge_pages(size_t count, size_t page_size) {
  return to_string(count) + (count == 1 ? " huge page" : " huge pages") +
         (page_size == GiB ? " of 1 GiB" : "");
}

// Where the host forbids binding, `unplaced` says so, and the pages come from any node.
size_t fill_node(const os::Fd& file, size_t page_size, size_t first_page,
                 const config::NodePages& part, std::string& unplaced) {
  std::optional<NodeBinding> binding;
  if (unplaced.empty() && !is_only_node(part.node)) {
    if (const auto obstacle = os::placement_obstacle()) {
      unplaced = obstacle->cause + ". " + obstacle->fix;
    } else {
      try {
        binding.emplace(part.node);
      } catch (const Error& error) {
        if (error.code() == EINVAL) throw;  // the cpuset rules the node out
        unplaced = error.what();
      }
    }
  }
  const size_t step = Window::max_pages(page_size);
  for (size_t done = 0; done < part.pages; done += step) {
    const size_t wanted = std::min(part.pages - done, step);
    const size_t got = Window(file, page_size, first_page + done, wanted).populate();
    if (got < wanted) return done + got;
  }
  return part.pages;
}

}  // namespace

off_t Instance::offset_of(unsigned node) const {
  size_t offset = 0;
  for (const config::NodePages& part : plan) offset += part.node < node ? plan.bytes(part) : 0;
  return static_cast<off_t>(offset);
}

// The kernel picks an address that suits the file's pages, and then the parts take their places.
char* Instance::map(const config::Plan& wanted, int protection) const {
  auto* const start = static_cast<char*>(
      mmap(nullptr, wanted.bytes(), protection, MAP_SHARED | MAP_NORESERVE, file.get(), 0));
  if (start == MAP_FAILED) return nullptr;
  char* next = start;
  for (const config::NodePages& part : wanted) {
    const off_t offset = offset_of(part.node);
    if (offset != next - start &&
        mmap(next, wanted.bytes(part), protection, MAP_SHARED | MAP_NORESERVE | MAP_FIXED,
             file.get(), offset) == MAP_FAILED) {
      munmap(start, wanted.bytes());
      return nullptr;
    }
    next += wanted.bytes(part);
  }
  return start;
}

void require_kernel(const config::Arena& arena) {
  const auto require = [&](const char* key, const std::optional<os::Obstacle>& obstacle) {
    if (!obstacle) return;
    throw Error(subject(arena) + " has " + key + ", and " + obstacle->cause + ". " + obstacle->fix,
                ENOTSUP);
  };
  if (arena.page_size == GiB) require(R"(page_size = "1GiB")", os::pool_obstacle(GiB));
  if (arena.children == config::Children::kLease) {
    require(R"(children = "lease")", os::leased_child_obstacle());
  }
}

Instance fill(const config::Arena& arena, const config::Plan& plan) {
  // Ahead of time, since filling up to a memory limit would invite the OOM killer.
  if (const auto obstacle = os::pool_charge_obstacle(plan.bytes())) {
    throw Error(subject(arena) + " needs " + mebibytes(plan.bytes()) + ", but " + obstacle->cause +
                    ". " + obstacle->fix,
                ENOMEM);
  }
  os::Fd file = create_file(arena);
  std::vector<size_t> granted;
  std::string unplaced;
  size_t first_page = 0;
  for (const config::NodePages& part : plan) {
    try {
      granted.push_back(fill_node(file, plan.page_size, first_page, part, unplaced));
    } catch (const Error& error) {
      throw Error(subject(arena) + ": " + error.what(), error.code());
    }
    first_page += part.pages;
  }
  if (!std::ranges::equal(granted, plan, {}, {}, &config::NodePages::pages)) {
    throw shortage(arena, plan, granted);
  }
  if (!unplaced.empty()) unplaced.insert(0, "arena \"" + arena.name + "\" may be remote: ");
  return {std::move(file), plan, unplaced};
}

Instance fill_spare(const config::Arena& arena, const config::Plan& plan) {
  const auto limit = os::tightest_hugetlb_limit(plan.page_size);
  if (limit && limit->room < 2 * plan.bytes()) {
    throw Error(subject(arena) + " has no spare pages, since the cgroup limit " + limit->file +
                    " must leave room for a restart. Raise it to twice the arena.",
                EBUSY);
  }
  for (const auto& [node, pages] : plan) {
    if (os::available_pages(plan.page_size, node) >= 2 * pages) continue;
    throw Error(subject(arena) + " has no spare pages, since a restart needs " +
                    huge_pages(pages, plan.page_size) + " on node " + to_string(node) +
                    ". Keep twice that many in the kernel's pool.",
                EBUSY);
  }
  return fill(arena, plan);
}

os::Fd create_file(const config::Arena& arena) {
  const unsigned size = arena.page_size == GiB ? MFD_HUGE_1GB : MFD_HUGE_2MB;
  os::Fd file(memfd_create(("hugeslab:" + arena.name).c_str(), MFD_CLOEXEC | MFD_HUGETLB | size));
  if (!file)
    throw_errno("arena \"" + arena.name + "\" can't have a file of huge pages: memfd_create");
  return file;
}

// These calls read one bit fewer than they are told to.
NodeBinding::NodeBinding(unsigned node) {
  Mask nodes = {};
  nodes[node / kBits] = 1UL << node % kBits;
  bound_ = syscall(SYS_get_mempolicy, &old_mode_, old_nodes_, kMaxNodes + 1, nullptr, 0) == 0 &&
           syscall(SYS_set_mempolicy, MPOL_BIND, nodes, kMaxNodes + 1) == 0;
  const int code = errno;
  if (bound_ || is_only_node(node)) return;
  const char* fix = code == EINVAL ? "Add the node to cpuset.mems, or take its CPUs out of `cores`."
                                   : os::kAllowPlacement;
  throw Error(
      "can't take memory from node " + to_string(node) + ": " + std::strerror(code) + ". " + fix,
      code);
}

NodeBinding::~NodeBinding() {
  if (bound_) syscall(SYS_set_mempolicy, old_mode_, old_nodes_, kMaxNodes + 1);
}

// No reservation: the kernel's are not per node, and would hide how many pages there are.
Window::Window(const os::Fd& file, size_t page_size, size_t first_page, size_t pages)
    : start_(static_cast<char*>(mmap(nullptr, pages * page_size, PROT_READ | PROT_WRITE,
                                     MAP_SHARED | MAP_NORESERVE, file.get(),
                                     static_cast<off_t>(first_page * page_size)))),
      page_size_(page_size),
      pages_(pages) {
  if (start_ == MAP_FAILED) throw_errno("can't map huge pages to fill them");
}

Window::~Window() { munmap(start_, pages_ * page_size_); }

size_t Window::populate() {
  for (size_t index = 0; index < pages_; ++index) {
    if (TEMP_FAILURE_RETRY(madvise(page(index), page_size_, MADV_POPULATE_WRITE)) == 0) continue;
    const int code = errno;
    if (code == EFAULT) return index;  // the pool or the hugetlb limit: a touch would be SIGBUS
    if (const auto obstacle =
            code == ENOMEM ? os::failed_pool_charge(page_size_) : os::populate_obstacle()) {
      throw Error("can't fill it: " + obstacle->cause + ". " + obstacle->fix, code);
    }
    if (code == ENOMEM) return index;
    throw_errno("can't fill it with MADV_POPULATE_WRITE", code);
  }
  return pages_;
}

Error shortage(const config::Arena& arena, const config::Plan& plan,
               std::span<const size_t> granted) {
  const auto copies = arena.backing == config::Backing::kReserved ? arena.instances : 1;
  std::string wanted;
  std::map<unsigned, size_t> at_boot;
  for (size_t i = 0; i < plan.size(); ++i) {
    const auto [node, pages] = plan[i];
    at_boot[node] = pages * copies;
    if (granted[i] == pages) continue;
    if (!wanted.empty()) wanted += "; ";
    wanted += huge_pages(pages, plan.page_size) + " on node " + to_string(node) +
              ", and the kernel granted " + to_string(granted[i]);
  }

  const std::string needs = subject(arena) + " needs ";
  const std::string lower = arena.per_core != 0 ? "Lower per_core" : "Lower size";
  const std::string label = os::page_label(plan.page_size);
  const auto limit = os::tightest_hugetlb_limit(plan.page_size);
  if (limit && limit->room < plan.page_size) {
    return Error(needs + mebibytes(plan.bytes()) + " of huge pages, and the cgroup limit " +
                     limit->file + " allows " + to_string(limit->bytes / MiB) + " MiB in all. " +
                     lower + ", or raise that limit (hugepages-" + label + "i in Kubernetes).",
                 ENOMEM);
  }
  const std::string by_hand =
      arena.backing == config::Backing::kReserved
          ? ""
          : ", enlarge the kernel's pool (hugeadm --pool-pages-min " + label + "B:+PAGES)";
  return Error(needs + wanted + ". " + lower + by_hand + ", or " +
                   os::boot_advice(plan.page_size, at_boot) + '.',
               ENOMEM);
}

}  // namespace hugeslab::lease
