#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>

#include "cli/commands.hpp"
#include "cli/common/config_file.hpp"
#include "cli/common/text.hpp"
#include "cli/launch/launch.hpp"
#include "cli/review/findings.hpp"
#include "cli/review/health.hpp"
#include "cli/review/host.hpp"
#include "cli/review/json.hpp"
#include "daemon/machine.hpp"
#include "lease/client.hpp"
#include "os/host.hpp"
#include "os/rseq.hpp"
#include "os/text.hpp"

namespace hugeslab::cli {
namespace {

struct Options {
  std::string config;
  bool json = false;
};

void declare(Command& command, Options& options) {
  command.config(options.config);
  command.json(options.json);
}

using config::Backing;
using config::format_size;

std::string pool_fix(size_t page_size, unsigned node, size_t missing) {
  const size_t total = os::read_pool(page_size, node).persistent() + missing;
  const std::string command =
      os::nodes_with_memory().size() == 1
          ? fmt::format("hugeadm --pool-pages-min {}B:{}", os::page_label(page_size), total)
          : fmt::format("echo {} > {}nr_hugepages", total, os::pool_dir(page_size, node));
  return fmt::format("Run `{}`. To keep that, {}.", command,
                     os::boot_advice(page_size, {{node, total}}));
}

// A failure keeps a program from what the file promises it. A warning costs speed or a feature.
class Doctor {
 public:
  explicit Doctor(const Options& options) {
    examine_library();
    examine_file(options);
    examine_kernel();
    examine_pool(kHugePage);
    if (demand_.contains(GiB)) examine_pool(GiB);
    examine_thp();
    examine_rseq();
    examine_placement();
    examine_cgroup(kHugePage);
    if (demand_.contains(GiB)) examine_cgroup(GiB);
    examine_memory_limit();
    examine_pool_charge();
    examine_inspection();
    if (uses(Backing::kReserved)) examine_daemon();
    for (const auto& [page_size, nodes] : demand_) {
      for (const auto& [node, pages] : nodes) examine_fit(page_size, node, pages);
    }
    if (!file_.arenas.empty()) review_file(file_, findings_);
    examine_access();
    examine_processes(options);
  }

  const Findings& findings() const { return findings_; }

 private:
  void add(Finding::Level level, const char* topic, std::string text, std::string fix = "") {
    findings_.push_back({level, topic, std::move(text), std::move(fix)});
  }

  bool uses(Backing backing) const {
    return std::ranges::count(file_.arenas, backing, &config::Arena::backing) > 0;
  }

  void examine_library() {
    try {
      library_ = find_library(false);
      add(Finding::kOk, "library", library_);
    } catch (const Error& error) {
      add(Finding::kFailure, "library", error.what());
    }
  }

  void examine_file(const Options& options) {
    if (!has_config(options.config)) {
      add(Finding::kOk, "config",
          fmt::format("no {}; programs get the embedded default", config::kDefaultPath));
      return;
    }
    try {
      config::Config file = config::load(config_path(options.config));
      demand_ = pool_demand(file, topology_);
      file_ = std::move(file);
      add(Finding::kOk, "config",
          fmt::format("{} has {}", file_.path, count_of(file_.arenas.size(), "arena")));
    } catch (const Error& error) {
      add(Finding::kFailure, "config", error.what());
    }
  }

  void examine_kernel() {
    if (const auto obstacle = os::populate_obstacle()) {
      add(Finding::kFailure, "kernel", obstacle->cause + ", so no arena can start.", obstacle->fix);
    }
  }

  void examine_pool(size_t page_size) {
    if (const std::string dir = os::pool_dir(page_size); access(dir.c_str(), F_OK) != 0) {
      const auto obstacle = os::pool_obstacle(page_size);
      return add(demand_.erase(page_size) == 0 ? Finding::kWarning : Finding::kFailure, "pool",
                 fmt::format("there is no {}, so no arena can have pool pages of {}.", dir,
                             format_size(page_size)),
                 obstacle ? obstacle->fix : "Mount /sys.");
    }
    for (const unsigned node : os::nodes_with_memory()) {
      const os::KernelPool pool = os::read_pool(page_size, node);
      add(Finding::kOk, "pool",
          fmt::format("node {} has {} of {}, {} free, and memory for {} more at most", node,
                      count_of(pool.total, "huge page"), format_size(page_size), pool.free,
                      os::obtainable_pages(page_size, node)));
    }
  }

  void examine_thp() {
    if (const auto obstacle = os::thp_obstacle()) {
      return add(
          uses(Backing::kThp) ? Finding::kFailure : Finding::kWarning, "thp",
          obstacle->cause + ": `thp` arenas, growth and the embedded default can't have them.",
          obstacle->fix);
    }
    const std::string mode = os::thp_mode();
    if (mode.empty()) {
      return add(Finding::kWarning, "thp", "can't tell whether transparent huge pages are on.",
                 "Mount /sys.");
    }
    add(Finding::kOk, "thp", fmt::format("transparent huge pages are in mode {}", mode));
  }

  void examine_rseq() {
    if (os::rseq_area() == 0) {
      add(Finding::kWarning, "rseq",
          "glibc has not registered rseq, so the slower portable front will serve.",
          "Use glibc 2.35 or later, or RHEL 9's. Remove glibc.pthread.rseq=0 from GLIBC_TUNABLES. "
          "In a unit that filters system calls, "
          "add `SystemCallFilter=rseq`.");
    } else if (os::breaks_sections()) {
      add(Finding::kWarning, "rseq",
          "this kernel's rseq is broken on arm64, so the slower portable front will serve.",
          "Use Linux 7.0.14 or later, or one before 6.19.");
    } else if (!os::enable_rseq()) {
      add(Finding::kWarning, "rseq",
          "there is no rseq fence here, so the slower portable front will serve.",
          "Use Linux 5.10 or later on x86-64 or arm64. In a unit that filters system calls, add "
          "`SystemCallFilter=membarrier`.");
    } else {
      add(Finding::kOk, "rseq", "registered, with membarrier's fence");
    }
  }

  void examine_placement() {
    if (os::nodes_with_memory().size() == 1) return;
    if (const auto obstacle = os::placement_obstacle()) {
      add(Finding::kWarning, "placement",
          obstacle->cause + ", so all but reserved pages may be remote.", obstacle->fix);
    }
  }

  // A reserved arena is charged to the daemon's cgroup, not to this one.
  void examine_cgroup(size_t page_size) {
    const auto limit = os::tightest_hugetlb_limit(page_size);
    if (!limit)
      return add(Finding::kOk, "cgroup", "no limit on huge pages of " + format_size(page_size));
    size_t needed = 0;
    for (const auto& [node, pages] : demand_[page_size]) needed += pages.hugetlb * page_size;
    const std::string text = fmt::format("{} allows {} and has {} left", limit->file,
                                         format_size(limit->bytes), format_size(limit->room));
    if (needed <= limit->room) return add(Finding::kOk, "cgroup", text);
    add(Finding::kFailure, "cgroup",
        fmt::format("{}; the hugetlb arenas need {}.", text, format_size(needed)),
        fmt::format("Run `echo {} > {}`. In Kubernetes, raise the container's hugepages-{}i.",
                    limit->bytes - limit->room + needed, limit->file, os::page_label(page_size)));
  }

  // Filling a thp arena past this limit gives no error. The kernel swaps, or kills the process.
  void examine_memory_limit() {
    const auto limit = os::lowest_memory_limit();
    if (!limit) return;
    for (const config::Arena& arena : file_.arenas) {
      const bool chosen = arena.backing == Backing::kThp;
      if (!chosen && arena.if_unavailable != config::IfUnavailable::kThp) continue;
      const size_t needed = config::plan(arena, topology_).bytes();
      if (needed < limit->bytes) continue;
      add(chosen ? Finding::kFailure : Finding::kWarning, "cgroup",
          fmt::format("{}: arena {:?} takes {} of ordinary memory{}, and {} allows {} in all.",
                      arena.where, arena.name, format_size(needed),
                      chosen ? "" : " if it falls back", limit->file, format_size(limit->bytes)),
          "Make the arena smaller, or raise that limit past it: `MemoryMax=` in a unit, "
          "`limits.memory` in Kubernetes.");
    }
  }

  void examine_pool_charge() {
    add(Finding::kOk, "cgroup",
        os::pool_counts_as_memory()
            ? "huge pages count against the memory limits of whoever fills them"
            : "huge pages do not count against memory limits");
    for (const config::Arena& arena : file_.arenas) {
      if (arena.backing != Backing::kHugetlb) continue;
      const size_t needed = config::plan(arena, topology_).bytes();
      if (const auto obstacle = os::pool_charge_obstacle(needed)) {
        add(Finding::kFailure, "cgroup",
            fmt::format("{}: arena {:?} needs {}, but {}.", arena.where, arena.name,
                        format_size(needed), obstacle->cause),
            obstacle->fix);
      }
    }
  }

  // From another pid namespace, the daemon's number may be some other process's.
  void examine_daemons_charge(pid_t pid) {
    if (os::read_file(fmt::format("/proc/{}/comm", pid)) != "hugeslabd\n") return;
    const size_t needed = config::reserved_bytes(file_, topology_);
    if (const auto obstacle = os::pool_charge_obstacle(needed, pid)) {
      add(Finding::kFailure, "cgroup",
          fmt::format("the daemon needs {} for its arenas, but {}.", format_size(needed),
                      obstacle->cause),
          obstacle->fix);
    }
  }

  void examine_inspection() {
    const size_t scope = os::read_count("/proc/sys/kernel/yama/ptrace_scope");
    if (scope == 0 || (scope < 3 && geteuid() == 0)) return;
    add(Finding::kWarning, "permissions",
        fmt::format("kernel.yama.ptrace_scope is {}, which keeps `hugeslab status PID` out.",
                    scope),
        scope < 3 ? "Run status and metrics as root, or with `AmbientCapabilities=CAP_SYS_PTRACE`."
                  : "Set kernel.yama.ptrace_scope=2 in /etc/sysctl.d, and reboot.");
  }

  void examine_daemon() {
    lease::Status status;
    try {
      status = lease::query(file_.socket, kDaemonPatience);
    } catch (const Error& error) {
      daemon_is_absent_ = error.code() == ENOENT || error.code() == ECONNREFUSED;
      return add(Finding::kFailure, "daemon", error.what());
    }
    add(Finding::kOk, "daemon", fmt::format("process {} answers at {}", status.pid, file_.socket));
    examine_daemons_charge(status.pid);
    for (const config::Arena& arena : file_.arenas) {
      if (arena.backing == Backing::kReserved) examine_served(arena, status);
    }
  }

  void examine_served(const config::Arena& arena, const lease::Status& status) {
    const auto served = std::ranges::find(status.arenas, arena.name, &lease::ArenaStatus::name);
    if (served == status.arenas.end() || served->plan != config::plan(arena, topology_) ||
        served->instances.size() < arena.instances ||
        served->grants_userfaultfd != arena.grant_userfaultfd) {
      return add(Finding::kFailure, "daemon",
                 fmt::format("{}: the daemon does not serve arena {:?} as it is written here.",
                             arena.where, arena.name),
                 fmt::format("It reads {}. Make that match, and run `{}`.", status.config_path,
                             lease::reload_command(status.config_path)));
    }
    if (served->grants_userfaultfd) {
      add(Finding::kOk, "userfaultfd",
          fmt::format("the daemon grants it for arena {:?}", arena.name));
    }
    for (const lease::InstanceStatus& instance : served->instances) {
      if (instance.state == "failed") return add(Finding::kFailure, "daemon", instance.problem);
    }
    const auto in_state = [&](const char* state) {
      return std::ranges::count(served->instances, state, &lease::InstanceStatus::state);
    };
    add(Finding::kOk, "daemon",
        fmt::format("arena {:?}: {} ready, {} filling, {} leased", arena.name, in_state("ready"),
                    in_state("filling"), in_state("leased")));
  }

  void examine_fit(size_t page_size, unsigned node, const NodeDemand& pages) {
    // A daemon that runs has its pages. One that is yet to start takes the free ones first.
    const size_t needed = (daemon_is_absent_ ? pages.reserved : 0) + pages.hugetlb;
    if (needed == 0) return;
    const size_t free = os::available_pages(page_size, node);
    const size_t missing = needed - std::min(needed, free);
    const size_t obtainable = os::obtainable_pages(page_size, node);
    const size_t overcommit = os::read_count(os::pool_dir(page_size) + "nr_overcommit_hugepages");
    const std::string text =
        fmt::format("the file needs {}{} on node {}, which has {} free",
                    count_of(needed, "huge page"), page_size == GiB ? " of 1 GiB" : "", node, free);
    if (missing > obtainable) {
      add(Finding::kFailure, "fit", fmt::format("{} and memory for {} more.", text, obtainable),
          fmt::format("Take {} off the arenas (size, per_core or instances), or free as much.",
                      format_size((missing - obtainable) * page_size)));
    } else if (missing == 0) {
      add(Finding::kOk, "fit", text);
    } else if (pages.hugetlb == 0 && page_size == GiB) {
      add(Finding::kWarning, "fit",
          text + ". The daemon will ask the kernel for the rest, which may find no whole gibibyte.",
          pool_fix(page_size, node, missing));
    } else if (pages.hugetlb == 0) {
      add(Finding::kOk, "fit", text + "; the daemon will ask the kernel for the rest");
    } else if (missing + os::read_pool(page_size).surplus <= overcommit) {
      add(Finding::kOk, "fit", text + "; the pool may overcommit for the rest");
    } else {
      add(Finding::kFailure, "fit", text + ". Nobody raises the pool for backing = \"hugetlb\".",
          pool_fix(page_size, node, missing));
    }
  }

  // Each user once, however many arenas list it.
  void examine_access() {
    std::map<std::string, bool> leases;
    for (const config::Arena& arena : file_.arenas) {
      for (const std::string& name : arena.users)
        leases[name] |= arena.backing == Backing::kReserved;
    }
    for (const auto& [name, needs_socket] : leases) {
      const auto user = find_user(name);
      if (!user) continue;
      bool fine = may_reach(*user, file_.path, R_OK);
      fine &= may_reach(*user, library_, R_OK);
      if (needs_socket) fine &= may_reach(*user, file_.socket, W_OK);
      if (fine) {
        add(Finding::kOk, "permissions",
            fmt::format("user {} can reach the files of its arenas", user->name));
      }
    }
  }

  // Those of the file that was named, or else all.
  void examine_processes(const Options& options) {
    std::ranges::move(Examiner().review(inspect_all().processes, options.config),
                      std::back_inserter(findings_));
  }

  bool may_reach(const Account& user, const std::string& path, int mode) {
    if (access(path.c_str(), F_OK) != 0) return true;  // reported already
    const auto allowed = probe_as(user, [&] { return access(path.c_str(), mode) == 0; });
    if (allowed == false) {
      add(Finding::kFailure, "permissions",
          fmt::format("user {} can't {} {}.", user.name, mode == R_OK ? "read" : "connect to",
                      path),
          fmt::format("Run `chmod a+{} {}`, and `chmod a+x` on each directory above it.",
                      mode == R_OK ? 'r' : 'w', os::shell_word(path)));
    }
    return allowed == true;
  }

  const os::Topology topology_ = daemon::discover_topology();
  std::string library_;
  config::Config file_;  // without arenas if there is no valid one
  Demand demand_;
  bool daemon_is_absent_ = false;
  Findings findings_;
};

std::string describe(const Findings& findings) {
  const std::string marks[] = {paint("ok  ", Colour::kGreen), paint("warn", Colour::kYellow),
                               paint("FAIL", Colour::kRed)};
  std::string text;
  for (const Finding& finding : findings) {
    text += fmt::format("{}  {:<11}  {}\n", marks[finding.level], finding.topic,
                        os::one_line(finding.text));
    if (!finding.fix.empty())
      text += fmt::format("{:>17}  {}\n", "fix:", os::one_line(finding.fix));
  }
  const auto count = [&](Finding::Level level, const char* noun) {
    return count_of(std::ranges::count(findings, level, &Finding::level), noun);
  };
  return fmt::format("{}\n{}, {}\n", text, count(Finding::kFailure, "failure"),
                     count(Finding::kWarning, "warning"));
}

int doctor(const Options& options) {
  const Findings findings = Doctor(options).findings();
  const bool ok = std::ranges::count(findings, Finding::kFailure, &Finding::level) == 0;
  print(options.json ? dump({{"ok", ok}, {"findings", encode_findings(findings)}}, false)
                     : describe(findings));
  return ok ? 0 : kExitFailure;
}

}  // namespace

void add_doctor(CommandLine& line) {
  line.add("doctor", "Examine this host, and say how to fix it", R"(
  sudo hugeslab doctor
  hugeslab doctor --config orders.toml && systemctl start orders)",
           declare, doctor);
}

}  // namespace hugeslab::cli
