#include "process/ranges.hpp"

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>

#include <algorithm>
#include <cstdio>

#include "os/error.hpp"
#include "os/gap.hpp"
#include "os/memory.hpp"
#include "process/shape.hpp"

namespace hugeslab::process {
namespace {

// Programs may ask for more than they touch, so growth can pass the size of memory. Under
// RLIMIT_AS, a third of what is left stays for stacks and the program's own mappings.
size_t address_space_for_growth(size_t arena_bytes, size_t nodes) {
  struct sysinfo machine = {};
  const size_t memory =
      sysinfo(&machine) == 0 ? (machine.totalram + machine.totalswap) * machine.mem_unit : 64 * GiB;
  size_t bytes = memory + std::min(memory, 256 * GiB);
  if (rlimit limit = {}; getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY) {
    const auto statm = os::read_file("/proc/self/statm").value_or("0");
    const size_t taken = std::strtoul(statm.c_str(), nullptr, 10) * os::page_size() + arena_bytes;
    bytes = std::min(bytes, (limit.rlim_cur - std::min(limit.rlim_cur, taken)) / 3 * 2 / nodes);
  }
  return round_down(bytes, kHugePage);
}

// Address space of `below + above` bytes, in which the second piece starts on a page.
char* reserve_around(size_t below, size_t above, size_t page_size) {
  const size_t extra = page_size - kHugePage;
  char* const start = os::reserve_apart(below + above + extra);
  if (start == nullptr) return nullptr;
  const size_t lead = -reinterpret_cast<uintptr_t>(start + below) % page_size;
  if (lead != 0) munmap(start, lead);
  if (lead != extra) munmap(start + lead + below + above, extra - lead);
  return start + lead;
}

[[noreturn]] void throw_unmapped(const std::string& arena) {
  throw_errno("can't map the huge pages of arena \"" + arena + '"');
}

}  // namespace

// The kernel leaves shared huge pages out of core dumps unless bit 6 is set.
void dump_shared_huge_pages() {
  constexpr char kFilter[] = "/proc/self/coredump_filter";
  if (const auto filter = os::read_file(kFilter)) {
    os::write_file(kFilter, std::to_string(std::strtoul(filter->c_str(), nullptr, 16) | 1 << 6));
  }
}

size_t Ranges::bytes() const {
  size_t total = 0;
  for (const heap::NodeMemory& part : parts()) total += part.arena.size();
  return total;
}

config::Plan Ranges::plan() const {
  config::Plan plan;
  plan.page_size = page_size_;
  for (const heap::NodeMemory& part : parts())
    plan.push_back({part.id, part.arena.size() / page_size_});
  return plan;
}

void Ranges::reserve(const config::Plan& plan, bool grows, size_t mappings) {
  count_ = 0;
  if (plan.size() > std::size(parts_)) throw Error("an arena can span at most 64 nodes");
  page_size_ = plan.page_size;
  const size_t arena_bytes = plan.bytes();
  size_t growth = grows ? address_space_for_growth(mappings * arena_bytes, plan.size()) : 0;

  for (const auto& [node, pages] : plan) {
    const size_t bytes = pages * page_size_;
    char* start = nullptr;
    // Emulators and debuggers have less address space than the limit says.
    for (;; growth = round_down(growth / 2, kHugePage)) {
      if (growth < heap::Growth::kMinReserve) growth = 0;
      start = reserve_around(growth, bytes, page_size_);
      if (start != nullptr || growth == 0) break;
    }
    if (start == nullptr) {
      throw Error("no address space for an arena of " + std::to_string(arena_bytes / MiB) +
                      " MiB. Raise RLIMIT_AS (ulimit -v, LimitAS=), or make the arena smaller.",
                  ENOMEM);
    }
    parts_[count_++] = {node, {start + growth, bytes}, growth};
  }
}

void Ranges::reserve_at(uintptr_t address, const config::Plan& plan, const std::string& arena) {
  char* const start = reinterpret_cast<char*>(address);  // NOLINT(performance-no-int-to-ptr)
  const auto parts = back_to_back(start, plan);
  if (mmap(start, plan.bytes(), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1,
           0) == MAP_FAILED) {
    if (errno != EEXIST) throw_unmapped(arena);
    char range[64];
    std::snprintf(range, sizeof range, "%#zx to %#zx", address, address + plan.bytes());
    throw Error("shared arena \"" + arena + "\" must lie from " + range +
                    ", and that address is taken in this process. Open the arena before mapping "
                    "anything there.",
                EEXIST);
  }
  page_size_ = plan.page_size;
  count_ = std::ranges::copy(parts, parts_).out - parts_;
}

void Ranges::unreserve() {
  for (const heap::NodeMemory& part : parts()) {
    munmap(part.arena.data() - part.reserve_bytes, part.reserve_bytes + part.arena.size());
  }
  count_ = 0;
}

void Ranges::map_file(const os::Fd& file, const std::string& arena) const {
  off_t offset = 0;
  for (const heap::NodeMemory& part : parts()) {
    if (mmap(part.arena.data(), part.arena.size(), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
             file.get(), offset) == MAP_FAILED) {
      throw_unmapped(arena);
    }
    offset += static_cast<off_t>(part.arena.size());
  }
  populate(arena);
  dump_shared_huge_pages();
}

void Ranges::populate(const std::string& arena) const {
  for (const heap::NodeMemory& part : parts()) {
    if (!os::populate(part.arena.data(), part.arena.size())) throw_unmapped(arena);
  }
}

void Ranges::map_anonymous(bool lazy) const {
  for (const heap::NodeMemory& part : parts()) {
    char* const start = part.arena.data();
    const size_t bytes = part.arena.size();
    // A lazy arena on huge pages would cost a short-lived child megabytes of zeroing.
    madvise(start, bytes, lazy ? MADV_NOHUGEPAGE : MADV_HUGEPAGE);
    if (!os::commit(start, bytes) || (!lazy && !os::populate(start, bytes))) {
      throw_errno("can't get " + std::to_string(bytes / MiB) +
                  " MiB for the arena (lower its size, or raise the limits on memory)");
    }
  }
}

}  // namespace hugeslab::process
