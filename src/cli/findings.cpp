#include "cli/findings.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include "cli/host.hpp"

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
  for (const std::string& group : arena.groups) {
    if (!group_exists(group)) missing("group", group);
  }
  if (arena.users.empty()) return {this_user()};
  std::vector<Account> users;
  for (const std::string& name : arena.users) {
    if (const auto user = find_user(name)) {
      users.push_back(*user);
    } else {
      missing("user", name);
    }
  }
  return users;
}

std::string userfaultfd_fix(const std::string& user) {
  if (access("/dev/userfaultfd", F_OK) != 0 || (geteuid() == 0 && !has_userfaultfd())) {
    return "Use Linux 6.1 or later, with CONFIG_USERFAULTFD. Pass /dev/userfaultfd into a "
           "container.";
  }
  return fmt::format(
      "Run `groupadd -fr userfaultfd && usermod -aG userfaultfd {}`, put "
      "`z /dev/userfaultfd 0660 root userfaultfd` in /etc/tmpfiles.d/userfaultfd.conf, and run "
      "`systemd-tmpfiles --create userfaultfd.conf`.",
      user);
}

void review_fork(const config::Arena& arena, const Account& user, Findings& findings) {
  if (arena.backing == config::Backing::kThp) return;  // the kernel copies on write
  if (arena.threaded_fork != config::ThreadedFork::kExact) return;
  const auto full = probe_as(user, has_userfaultfd);
  if (full == true) return;
  const std::string need =
      fmt::format(R"({}: arena {:?} has threaded_fork = "exact", which needs full userfaultfd)",
                  arena.where, arena.name);
  if (!full) {
    findings.push_back({Finding::kWarning, "userfaultfd",
                        fmt::format("{}. Only root can try that for user {}.", need, user.name),
                        "Run this again as root, or as that user."});
    return;
  }
  findings.push_back(
      {Finding::kWarning, "userfaultfd",
       fmt::format("{}. User {} lacks it, so a fork beside other threads will fail with ENOMEM.",
                   need, user.name),
       userfaultfd_fix(user.name) + R"( If such children only exec, set threaded_fork = "copy".)"});
}

}  // namespace

void review_arena(const config::Arena& arena, Findings& findings) {
  review_size(arena, findings);
  for (const Account& user : review_accounts(arena, findings)) review_fork(arena, user, findings);
}

Demand pool_demand(const config::Config& file, const os::Topology& topology) {
  Demand demand;
  for (const config::Arena& arena : file.arenas) {
    for (const auto& [node, pages] : config::plan(arena, topology)) {
      if (arena.backing == config::Backing::kReserved) {
        demand[node].reserved += pages * arena.instances;
      } else if (arena.backing == config::Backing::kHugetlb) {
        demand[node].hugetlb += pages;
      }
    }
  }
  return demand;
}

}  // namespace hugeslab::cli
