#include "cli/review/health.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <filesystem>

#include "cli/common/text.hpp"
#include "cli/review/host.hpp"
#include "daemon/machine.hpp"
#include "lease/client.hpp"
#include "os/smaps.hpp"

namespace hugeslab::cli {
namespace {

using config::format_size;

// Code, stacks and libraries' own data stay below this.
constexpr uint64_t kUsualSmallPageBytes = 64 * MiB;
constexpr size_t kNamedWorkers = 3;

std::string name_of(pid_t pid, const std::string& command) {
  return fmt::format("{} ({})", pid, printable(command));
}

std::string lease_fix(const Health& health) {
  return fmt::format(
      "set {}children = \"lease\" in the arena, with instances = {} or more: one for each process "
      "that runs at once. `hugeslab size` counts them",
      health.process.arenas[0].chosen_backing == "thp" ? "backing = \"reserved\" and " : "",
      health.workers_off_arena.size() + 1);
}

void review_workers(const Health& health, Worker::Cause cause, Findings& findings) {
  std::vector<std::string> names;
  for (const Worker& worker : health.workers_off_arena) {
    if (worker.cause == cause) names.push_back(name_of(worker.pid, worker.command));
  }
  if (names.empty()) return;
  const bool one = names.size() == 1;
  const size_t unnamed = names.size() - std::min(names.size(), kNamedWorkers);
  names.resize(names.size() - unnamed);
  const std::string who = fmt::format(
      "{} {}{} {} the arena", one ? "process" : "processes", fmt::join(names, ", "),
      unnamed != 0 ? fmt::format(" and {} more", unnamed) : "", one ? "misses" : "miss");

  static constexpr const char* kCauses[] = {
      "a forked worker runs on a copy in ordinary memory",
      "a server that has daemonized runs on a copy in ordinary memory",
      "a server that is started by a script or another program runs on small pages"};
  static constexpr const char* kOtherFixes[] = {
      "Run the server without a master process", "Keep the server in the foreground",
      "Start the server with `exec`, or with `hugeslab run`"};
  findings.push_back({Finding::kWarning, "workers", fmt::format("{}: {}.", who, kCauses[cause]),
                      fmt::format("{}, or {}.", kOtherFixes[cause], lease_fix(health))});
}

std::string file_of(const Process& process, const report::Arena& arena) {
  if (arena.config_path.empty()) return "";
  return fmt::format("/proc/{}/root{}", process.thread, arena.config_path);
}

// The process chose the path. So nothing but a plain file is opened, and no error is quoted.
std::optional<config::Config> load_file_of(const Process& process, const report::Arena& arena) {
  const std::string path = file_of(process, arena);
  if (std::error_code gone; !std::filesystem::is_regular_file(path, gone)) return std::nullopt;
  try {
    return config::load_one(path, arena.name);
  } catch (const Error&) {
    return std::nullopt;
  }
}

// Its file names the socket, so the question is put with no more rights than the process has.
bool daemon_offers(const Process& process, const report::Arena& arena, uint64_t bytes) {
  const auto file = load_file_of(process, arena);
  const auto user = user_of(process.thread);
  const auto ask = [&] {
    try {
      return std::ranges::any_of(
          lease::query(file->socket, kDaemonPatience).arenas,
          [&](const auto& each) { return each.name == arena.name && each.plan.bytes() >= bytes; });
    } catch (const Error&) {
      return false;
    }
  };
  return file && user && probe_as(*user, ask) == true;
}

void review_leases(const Health& health, Findings& findings) {
  const Process& process = health.process;
  for (size_t index = 0; index < process.arenas.size(); ++index) {
    const report::Arena& arena = process.arenas[index];
    const uint64_t wanted = health.configured_bytes[index].value_or(0);
    if (wanted <= arena.total.arena_bytes) continue;
    findings.push_back(
        {Finding::kWarning, "lease",
         fmt::format("process {} holds {} of arena \"{}\", and the file now asks for {}.",
                     name_of(process.pid, process.command), format_size(arena.total.arena_bytes),
                     printable(arena.name), format_size(wanted)),
         daemon_offers(process, arena, wanted)
             ? "Restart the process. The daemon has that size."
             : fmt::format("Run `{}`, then restart the process.",
                           lease::reload_command(arena.config_path))});
  }
}

uint64_t split_bytes(const Process& process, const report::Arena& arena) {
  const bool anonymous = arena.backing == "thp" || arena.backing == "copy";
  if (!anonymous || arena.page_size != kHugePage) return 0;
  const std::string smaps = fmt::format("/proc/{}/smaps", process.thread);
  const auto use = os::read_page_use(smaps.c_str(), [&](uint64_t start, uint64_t end) {
    return std::ranges::any_of(arena.nodes, [&](const report::Node& node) {
      return start < node.address + node.arena_bytes && node.address < end;
    });
  });
  return use ? round_down(use->resident_bytes - use->huge_bytes, kHugePage) : 0;
}

void review_small_pages(const Health& health, Findings& findings) {
  const Process& process = health.process;
  // Otherwise the heap itself is on small pages, for a reason that is shown.
  if (!health.resident || process.arenas[0].is_child || process.arenas[0].page_size < kHugePage) {
    return;
  }
  uint64_t live = 0;
  for (const report::Arena& arena : process.arenas) live += arena.total.live_bytes;
  const auto [small, locked] = *health.resident;
  const uint64_t unlocked = small - std::min(small, locked);
  if (unlocked <= std::max(live, kUsualSmallPageBytes)) return;
  findings.push_back(
      {Finding::kWarning, "memory",
       fmt::format("process {} has {} on small pages, which is more than its heap holds.",
                   name_of(process.pid, process.command), format_size(small)),
       "Turn on the server's own switch for large pages, or set lock_process = true in the "
       "arena."});
}

}  // namespace

Findings findings_of(const Health& health) {
  Findings findings;
  for (const auto cause : {Worker::kDaemonized, Worker::kStarted, Worker::kForked}) {
    review_workers(health, cause, findings);
  }
  review_leases(health, findings);
  review_small_pages(health, findings);
  return findings;
}

std::optional<uint64_t> Examiner::configured_bytes(const Process& process,
                                                   const report::Arena& arena) {
  if (arena.backing != "reserved") return std::nullopt;
  const auto file = load_file_of(process, arena);
  if (!file) return std::nullopt;
  try {
    if (!topology_) topology_ = daemon::discover_topology();
    return config::plan(file->arenas[0], *topology_).bytes();
  } catch (const Error&) {
    return std::nullopt;
  }
}

Health Examiner::examine(const Process& process) {
  Health health = {process,
                   procfs::stat(process.pid),
                   procfs::resident(process.thread),
                   census_.workers_off_arena(process),
                   {}};
  for (const report::Arena& arena : process.arenas) {
    health.configured_bytes.push_back(configured_bytes(process, arena));
    health.split_bytes.push_back(split_bytes(process, arena));
  }
  return health;
}

Findings Examiner::review(const std::vector<Process>& processes, const std::string& file) {
  std::vector<Health> all;
  std::set<pid_t> covered;  // by an ancestor's findings
  for (const Process& process : processes) {
    const bool concerned =
        file.empty() || std::ranges::any_of(process.arenas, [&](auto& arena) {
          std::error_code gone;
          return std::filesystem::equivalent(file_of(process, arena), file, gone);
        });
    if (!concerned) continue;
    for (const Worker& worker : all.emplace_back(examine(process)).workers_off_arena) {
      if (worker.pid != process.pid) covered.insert(worker.pid);
    }
  }
  Findings findings;
  for (const Health& health : all) {
    // A child between the holder and a worker has nothing of its own to add.
    const bool is_between =
        health.process.arenas[0].is_child &&
        std::ranges::count(health.workers_off_arena, health.process.pid, &Worker::pid) == 0;
    if (covered.contains(health.process.pid) || is_between) continue;
    std::ranges::move(findings_of(health), std::back_inserter(findings));
  }
  return findings;
}

}  // namespace hugeslab::cli
