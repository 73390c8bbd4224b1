#include "cli/compare/watch.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

#include "cli/inspect/inspect.hpp"
#include "cli/inspect/procfs.hpp"
#include "config/values.hpp"
#include "os/error.hpp"

namespace hugeslab::cli {
namespace {

// Looks are frequent at first, for short runs. Later they take at most 1/kRest of one CPU.
constexpr Seconds kLongestPause{0.1};
constexpr double kRest = 50;

void describe_heap(pid_t pid, Watch::Sighting& sighting) try {
  const report::Arena arena = inspect(pid).arenas[0];
  sighting.heap =
      fmt::format("a {} arena of {}", arena.backing, config::format_size(arena.total.arena_bytes));
  if (!arena.fallback.empty()) {
    sighting.advice = "hugeslab fell back: " + arena.fallback;
  } else if (arena.is_child) {
    sighting.advice =
        "the busiest process was a child, which misses hugeslab's arena. Start it with `exec` and "
        "keep it in the foreground, or set children = \"lease\" in the arena.";
  } else if (arena.page_size < kHugePage) {
    sighting.advice = "hugeslab ran on small pages. `hugeslab doctor` says why.";
  } else if (arena.total.grown_bytes != 0) {
    sighting.advice =
        "the heap outgrew hugeslab's arena, and growth is not pre-faulted. `hugeslab size` finds "
        "the size to give with --size or --config.";
  }
} catch (const Error&) {
  return;  // it is starting or ending, and the last look stands
}

}  // namespace

void Watch::look() {
  const std::set<pid_t>& processes = job_.processes();
  const auto [ordinary, pool] = footprint_of(processes);
  peak_bytes_ = std::max(peak_bytes_, ordinary + pool);
  peak_pool_bytes_ = std::max(peak_pool_bytes_, pool);

  pid_t busiest = 0;
  for (const pid_t pid : processes) {
    Sighting& sighting = seen_[pid];
    if (const double used = cpu_seconds_of(pid); used > sighting.cpu_seconds) {
      sighting.cpu_seconds = used;
      last_busy_ = job_.age();
    }
    if (std::string owner = finder_.owner_in(pid); !owner.empty()) {
      sighting.malloc_owner = std::move(owner);
      sighting.program = procfs::executable(pid);
    }
    if (busiest == 0 || sighting.cpu_seconds > seen_[busiest].cpu_seconds) busiest = pid;
  }
  if (contender_.is_hugeslab && busiest != 0) describe_heap(busiest, seen_[busiest]);
}

Seconds Watch::look_if_due() {
  if (job_.age() >= due_) {
    const double before = cpu_seconds_of(getpid());
    look();
    const Seconds cost(cpu_seconds_of(getpid()) - before);
    const Seconds age = job_.age();
    due_ = age + std::min(age / 2, std::max(kLongestPause, kRest * cost));
  }
  return due_ - job_.age();
}

std::optional<Watch::Sighting> Watch::verify() const {
  std::vector<Sighting> served;
  std::vector<Sighting> others;
  double lead = 0;
  for (const auto& [pid, sighting] : seen_) {
    if (sighting.malloc_owner.empty()) continue;
    std::error_code gone;
    const bool is_served =
        contender_.library.empty() ||
        std::filesystem::equivalent(sighting.malloc_owner, contender_.library, gone);
    (is_served ? served : others).push_back(sighting);
    lead += is_served ? sighting.cpu_seconds : -sighting.cpu_seconds;
  }
  if (lead < 0) {
    const Sighting stray = std::ranges::max(others, {}, &Sighting::cpu_seconds);
    throw Error(fmt::format(
        "it did not serve malloc in {:?}, which {}", stray.program,
        stray.malloc_owner == stray.program
            ? "is static or has its own. Link it dynamically, without that allocator."
            : fmt::format("used that of {:?}. Whatever starts it must pass LD_PRELOAD on as it is.",
                          stray.malloc_owner)));
  }
  if (served.empty()) return std::nullopt;
  return std::ranges::max(served, {}, &Sighting::cpu_seconds);
}

// The kernel knows the largest process's peak exactly, however brief it was.
uint64_t Watch::peak_bytes(uint64_t known_pool_bytes) const {
  const uint64_t largest = job_.account().usage.ru_maxrss * KiB;
  return std::max(peak_bytes_, largest + std::max(peak_pool_bytes_, known_pool_bytes));
}

}  // namespace hugeslab::cli
