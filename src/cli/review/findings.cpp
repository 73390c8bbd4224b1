#include "cli/review/findings.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <set>

#include "cli/review/host.hpp"
#include "lease/instance.hpp"
#include "os/host.hpp"
#include "os/text.hpp"

namespace hugeslab::cli {
namespace {

void review_size(const config::Arena& arena, Findings& findings) {
  const size_t bytes = arena.size + arena.per_core;
  if (bytes > 16 * KiB) return;
  findings.push_back(
      {Finding::kWarning, "config",
       fmt::format("{}: arena {:?} asks for only {} bytes.", arena.where, arena.name, bytes),
       fmt::format(R"(A plain number counts bytes. For more, write "{}MiB".)", bytes)});
}

// The accounts that exist. Without a list, whoever asks stands for the program's user.
std::vector<Account> review_accounts(const config::Arena& arena, Findings& findings) {
  const auto missing = [&](const char* kind, const std::string& name) {
    findings.push_back(
        {Finding::kFailure, "permissions",
         fmt::format("{}: arena {:?} lists the {} {:?}, which this host does not have.",
                     arena.where, arena.name, kind, name),
         fmt::format("Correct the name, or create it with {}add --system.", kind)});
  };
  std::vector<Account> users;
  for (const std::string& group : arena.groups) {
    const auto member = member_of(group);
    if (!member) missing("group", group);
    if (member && arena.backing == config::Backing::kReserved) users.push_back(*member);
  }
  if (arena.users.empty() && users.empty()) return {this_user()};
  for (const std::string& name : arena.users) {
    if (const auto user = find_user(name)) {
      users.push_back(*user);
    } else {
      missing("user", name);
    }
  }
  return users;
}

void review_kernel(const config::Arena& arena, Findings& findings) {
  if (arena.backing == config::Backing::kThp) return;
  try {
    lease::require_kernel(arena);
  } catch (const Error& error) {
    findings.push_back({Finding::kFailure, "kernel", error.what()});
  }
}

// On "thp" the kernel copies on write.
bool asks_for_userfaultfd(const config::Arena& arena) {
  return arena.backing != config::Backing::kThp &&
         arena.threaded_fork == config::ThreadedFork::kExact;
}

// Users who fare alike with userfaultfd, and their arenas.
struct Affected {
  std::set<std::string> users;
  std::set<std::string> arenas;
  std::set<std::string> without_daemon;  // the users of hugetlb arenas
  bool with_daemon = false;

  void add(const Account& user, const config::Arena& arena) {
    users.insert(user.name);
    arenas.insert(fmt::format("{:?}", arena.name));
    if (arena.backing == config::Backing::kHugetlb) without_daemon.insert(user.name);
    with_daemon |= arena.backing == config::Backing::kReserved;
  }
};

std::string list_of(const char* noun, const std::set<std::string>& names) {
  return fmt::format("{}{} {}", noun, names.size() == 1 ? "" : "s", fmt::join(names, ", "));
}

std::string userfaultfd_fix(const Affected& lacking) {
  if (access("/dev/userfaultfd", F_OK) != 0 || (geteuid() == 0 && !has_userfaultfd())) {
    return "Use Linux 6.1 or later, with CONFIG_USERFAULTFD. Pass /dev/userfaultfd into a "
           "container.";
  }
  const char* const grant =
      "Set grant_userfaultfd = true in a reserved arena, and the daemon passes /dev/userfaultfd "
      "on; hugeslab.toml(5) says what that exposes.";
  if (lacking.without_daemon.empty()) return grant;
  std::string commands = "groupadd -fr userfaultfd";
  for (const std::string& user : lacking.without_daemon) {
    commands += " && usermod -aG userfaultfd " + os::shell_word(user);
  }
  return fmt::format(
      "Run `{}`, put `z /dev/userfaultfd 0660 root userfaultfd` in "
      "/etc/tmpfiles.d/userfaultfd.conf, and run `systemd-tmpfiles --create userfaultfd.conf`.{}",
      commands, lacking.with_daemon ? std::string(" ") + grant : "");
}

void review_forks(const Affected& lacking, const Affected& untried, Findings& findings) {
  const auto need = [](const Affected& affected) {
    return fmt::format(R"(threaded_fork = "exact" in {} needs full userfaultfd)",
                       list_of("arena", affected.arenas));
  };
  if (!lacking.users.empty()) {
    findings.push_back(
        {Finding::kWarning, "userfaultfd",
         fmt::format("{}, which {} can't open: a fork will pause the other threads instead.",
                     need(lacking), list_of("user", lacking.users)),
         userfaultfd_fix(lacking) + R"( Or set threaded_fork = "copy".)"});
  }
  if (!untried.users.empty()) {
    findings.push_back({Finding::kWarning, "userfaultfd",
                        fmt::format("{}. Only root can try that for {}.", need(untried),
                                    list_of("user", untried.users)),
                        "Run this again as root, or as the arena's user."});
  }
}

}  // namespace

void review_file(const config::Config& file, Findings& findings) {
  Affected able;
  Affected lacking;
  Affected untried;
  const auto old_kernel = os::exact_fork_obstacle();
  Affected on_old_kernel;
  for (const config::Arena& arena : file.arenas) {
    review_size(arena, findings);
    review_kernel(arena, findings);
    for (const Account& user : review_accounts(arena, findings)) {
      if (!asks_for_userfaultfd(arena)) continue;
      if (old_kernel) {
        on_old_kernel.add(user, arena);
        continue;
      }
      if (arena.grant_userfaultfd) continue;
      const auto full = probe_as(user, has_userfaultfd);
      (!full ? untried : *full ? able : lacking).add(user, arena);
    }
  }
  if (old_kernel && !on_old_kernel.arenas.empty()) {
    findings.push_back({Finding::kWarning, "kernel",
                        fmt::format("{}: in {}, a fork will pause the other threads instead.",
                                    old_kernel->cause, list_of("arena", on_old_kernel.arenas)),
                        old_kernel->fix});
  }
  review_forks(lacking, untried, findings);
  if (!able.users.empty()) {
    findings.push_back({Finding::kOk, "userfaultfd",
                        fmt::format("{} can open the full kind", list_of("user", able.users))});
  }
  if (std::ranges::none_of(file.arenas, asks_for_userfaultfd)) {
    findings.push_back({Finding::kOk, "userfaultfd", "no arena needs it"});
  }
}

Demand pool_demand(const config::Config& file, const os::Topology& topology) {
  Demand demand;
  for (const config::Arena& arena : file.arenas) {
    for (const auto& [node, pages] : config::plan(arena, topology)) {
      if (arena.backing == config::Backing::kReserved) {
        demand[arena.page_size][node].reserved += pages * arena.instances;
      } else if (arena.backing == config::Backing::kHugetlb) {
        demand[arena.page_size][node].hugetlb += pages;
      }
    }
  }
  return demand;
}

}  // namespace hugeslab::cli
