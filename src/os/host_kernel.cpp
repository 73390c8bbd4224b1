// The probes make bare system calls, since the library wraps madvise.
#include <linux/mman.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>

#include "os/arch.hpp"
#include "os/host.hpp"
#include "os/units.hpp"

namespace hugeslab::os {
namespace {

// Takes nothing from the pool, and needs no privilege.
char* map_without_pages(size_t bytes) {
  constexpr int kFlags = MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE | MAP_HUGETLB | MAP_HUGE_2MB;
  void* const start = mmap(nullptr, bytes, PROT_NONE, kFlags, -1, 0);
  return start == MAP_FAILED ? nullptr : static_cast<char*>(start);
}

bool is_unsupported(long result) { return result == -1 && errno == EINVAL; }

}  // namespace

std::optional<Obstacle> populate_obstacle() {
  if (!is_unsupported(syscall(SYS_madvise, nullptr, 0, MADV_POPULATE_WRITE))) return std::nullopt;
  return Obstacle{"this kernel can't fault memory in ahead of its use (MADV_POPULATE_WRITE)",
                  "Use Linux 5.14 or later."};
}

std::optional<Obstacle> leased_child_obstacle() {
  char* const from = map_without_pages(2 * kHugePage);
  if (from == nullptr) return std::nullopt;
  char* const to = from + kHugePage;
  const long moved =
      syscall(SYS_mremap, from, kHugePage, kHugePage, MREMAP_MAYMOVE | MREMAP_FIXED, to);
  const bool unsupported = is_unsupported(moved);
  // Even a failure may have unmapped the target, which another thread may have mapped since.
  munmap(moved == -1 ? from : to, kHugePage);
  if (!unsupported) return std::nullopt;
  return Obstacle{"this kernel can't move huge pages into a forked child's heap (mremap)",
                  R"(Use Linux 5.16 or later, or set children = "private".)"};
}

std::optional<Obstacle> exact_fork_obstacle() {
  if (!arch::kHasUserDispatch) {
    return Obstacle{"this architecture lacks Syscall User Dispatch",
                    R"(Set threaded_fork = "copy".)"};
  }
  char* const page = map_without_pages(kHugePage);
  if (page == nullptr) return std::nullopt;
  const bool unsupported = is_unsupported(syscall(SYS_madvise, page, kHugePage, MADV_DONTNEED));
  munmap(page, kHugePage);
  if (!unsupported) return std::nullopt;
  return Obstacle{"this kernel can't withhold huge pages while a child copies them (MADV_DONTNEED)",
                  R"(Use Linux 5.18 or later, or set threaded_fork = "copy".)"};
}

}  // namespace hugeslab::os
