// Whether the process is on the memory that it asked for.
#include <cinttypes>
#include <cstdarg>
#include <cstdio>
#include <optional>

#include "api/public.hpp"
#include "os/smaps.hpp"

using namespace hugeslab;

namespace {

class Verdict {
 public:
  // HUGESLAB_CHECK_ALL was 0x7f in 0.2.0, and whoever passes that means all.
  explicit Verdict(unsigned checks)
      : checks_((checks | HUGESLAB_CHECK_PAGES) == 0x7f ? checks | ~0x7fU : checks) {}

  bool wants(unsigned check) const { return (checks_ & check) != 0; }

  [[gnu::format(printf, 3, 4)]] void note(unsigned check, const char* format, ...) {
    if (!wants(check)) return;
    if (failed_ == 0) {
      va_list arguments;
      va_start(arguments, format);
      std::vsnprintf(first_, sizeof first_, format, arguments);
      va_end(arguments);
    }
    failed_ |= check;
  }

  unsigned failed() const { return failed_; }
  const char* first() const { return first_; }

 private:
  unsigned checks_;
  unsigned failed_ = 0;
  char first_[HUGESLAB_WHY_SIZE] = {};
};

std::optional<size_t> bytes_on_small_pages(const process::Arena& arena) {
  const auto use = os::read_page_use("/proc/self/smaps", [&](uintptr_t start, uintptr_t end) {
    return std::ranges::any_of(arena.parts(), [&](const heap::NodeMemory& part) {
      const auto first = reinterpret_cast<uintptr_t>(part.arena.data());
      return start < first + part.arena.size() && first < end;
    });
  });
  return use ? std::optional(use->mapped_bytes - use->huge_bytes) : std::nullopt;
}

void check_pages(const process::Arena& arena, Verdict& verdict) {
  const char* const name = arena.choice->settings.name.c_str();
  const std::optional<size_t> small = bytes_on_small_pages(arena);
  if (!small) {
    verdict.note(HUGESLAB_CHECK_PAGES,
                 "can't read /proc/self/smaps to see the pages of arena \"%s\": %m. Mount /proc.",
                 name);
  } else if (*small != 0) {
    verdict.note(HUGESLAB_CHECK_PAGES,
                 "%zu MiB of arena \"%s\" are not on huge pages: the kernel had none, or a fork "
                 "split them. Use backing = \"reserved\".",
                 ceil_div(*small, MiB), name);
  }
}

void check(const process::Arena& arena, Verdict& verdict) {
  const char* const name = arena.choice->settings.name.c_str();
  if (arena.is_child) {
    verdict.note(HUGESLAB_CHECK_CHILD,
                 "this process is a child of the one that holds its arena, and has no instance of "
                 "its own. Start it directly, or set children = \"lease\".");
  } else if (arena.choice->plain_will_do) {
    verdict.note(HUGESLAB_CHECK_CONFIGURED,
                 "no arena was chosen, so malloc is on the embedded default. Set HUGESLAB_ARENA, "
                 "or define hugeslab_default_arena.");
  }
  if (arena.fallback[0] != '\0') {
    verdict.note(HUGESLAB_CHECK_FALLBACK, "arena \"%s\" is on its fallback: %s", name,
                 arena.fallback);
  }
  const heap::Events& events = arena.heap.events;
  if (const uint64_t failures = events.failures.count; failures != 0) {
    verdict.note(HUGESLAB_CHECK_FAILED,
                 "arena \"%s\" had no room for %" PRIu64 " of its allocations. Make it larger.",
                 name, failures);
  }
  // Growing and giving growth back take drains too, which then say nothing more.
  if (events.growths.count != 0) {
    verdict.note(HUGESLAB_CHECK_GROWN, "arena \"%s\" was full and has grown. Make it larger.",
                 name);
  } else if (events.drains != 0) {
    verdict.note(HUGESLAB_CHECK_DRAINED,
                 "arena \"%s\" was so full that it interrupted other cores to take back their "
                 "cached blocks. Make it larger.",
                 name);
  }
  for (const heap::Node* node : arena.heap.nodes()) {
    if (const size_t spills = node->spills; spills != 0) {
      verdict.note(HUGESLAB_CHECK_SPILLED,
                   "arena \"%s\" gave %zu blocks of node %u to threads of other nodes. Add their "
                   "CPUs to its cores, or make it larger.",
                   name, spills, node->id);
    }
  }
  const bool wants_small_pages = arena.choice->lazy && !arena.choice->for_child;  // page_aligned
  if (verdict.wants(HUGESLAB_CHECK_PAGES) && !arena.is_hugetlb() && !wants_small_pages) {
    check_pages(arena, verdict);
  }
}

}  // namespace

unsigned hugeslab_verify(unsigned checks, char* why, size_t why_size) noexcept {
  Verdict verdict(checks);
  // Without malloc there is nothing to check, so this fails whatever was asked for.
  if (!api::serves_malloc()) {
    api::explain(api::kNotServing, why, why_size);
    return HUGESLAB_CHECK_MALLOC;
  }
  for (const process::Arena* arena : process::arenas()) check(*arena, verdict);
  if (verdict.failed() != 0 || why != nullptr) api::explain(verdict.first(), why, why_size);
  return verdict.failed();
}
