#include "cli/compare/runner.hpp"

#include <fmt/format.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <algorithm>

#include "cli/common/config_file.hpp"
#include "cli/common/exit.hpp"
#include "cli/inspect/inspect.hpp"
#include "cli/inspect/procfs.hpp"
#include "config/plan.hpp"
#include "daemon/machine.hpp"
#include "lease/client.hpp"

namespace hugeslab::cli {
namespace {

using namespace std::chrono_literals;

constexpr size_t kTailBytes = 4 * KiB;
constexpr size_t kMetricsBytes = 16 * MiB;
constexpr auto kQuietServer = 3s;
constexpr auto kLongestRefill = 60s;

Words in_shell(const std::string& command) { return {"/bin/sh", "-c", command}; }

double seconds_of(const timeval& time) {
  return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_usec) / 1e6;
}

void check_status(const Job& job, const char* what) {
  const Job::Account& account = job.account();
  if (WIFSIGNALED(account.status)) {
    throw FailedRun(
        fmt::format("the {} died of SIG{}.", what, sigabbrev_np(WTERMSIG(account.status)) ?: "RT"),
        job);
  }
  if (account.status != 0) {
    throw FailedRun(fmt::format("the {} exited with status {}.", what, WEXITSTATUS(account.status)),
                    job);
  }
  if (job.is_over() && !account.has_exited) {
    throw FailedRun(fmt::format("the {} could not be forked, or its keeper was killed.", what),
                    job);
  }
}

bool has_finished(const Job& job) { return job.account().has_exited || job.is_over(); }

bool listens(Job& server) {
  procfs::Listeners listeners;
  return std::ranges::any_of(server.processes(),
                             [&](pid_t pid) { return !listeners.of(pid).empty(); });
}

}  // namespace

Runner::Runner(Experiment experiment) : experiment_(std::move(experiment)) {
  if (struct stat input = {}; fstat(STDIN_FILENO, &input) == 0 && S_ISREG(input.st_mode)) {
    input_start_ = lseek(STDIN_FILENO, 0, SEEK_CUR);
  }
  const Launch& launch = experiment_.launch;
  if (launch.config.empty() && launch.arena.empty()) return;
  const config::Config file = config::load_for_malloc(config_path(launch.config), launch.arena);
  if (file.arenas.empty()) return;
  file_ = file;
  const config::Arena& arena = file.arenas[0];
  if (arena.backing == config::Backing::kThp ||
      arena.if_unavailable == config::IfUnavailable::kThp) {
    return;
  }
  pool_bytes_ =
      launch.size != 0 ? launch.size : config::plan(arena, daemon::discover_topology()).bytes();
}

Runner::Outcome Runner::run(const Contender& contender) {
  const bool is_server = !experiment_.load.empty();
  Outcome outcome;
  auto& figures = outcome.run.figures;
  figures.resize(kFirstMetric);
  if (!is_server) figures[kStartUp] = time_empty_program(contender);

  await_refill();
  const bool has_input = input_start_ >= 0 && lseek(STDIN_FILENO, input_start_, SEEK_SET) >= 0;
  Job job(experiment_.launch.command, contender.environment, kept_bytes(!is_server),
          has_input ? STDIN_FILENO : -1);
  Watch watch(job, contender, finder_);
  if (is_server) {
    run_server(job, watch, outcome);
  } else {
    run_program(job, watch, outcome);
  }
  outcome.busiest = watch.verify();

  const rusage& usage = job.account().usage;
  figures[kCpuTime] = seconds_of(usage.ru_utime) + seconds_of(usage.ru_stime);
  figures[kPageFaults] = usage.ru_minflt + usage.ru_majflt;
  figures[kPeakMemory] = watch.peak_bytes(contender.is_hugeslab ? pool_bytes_ : 0);
  if (job.account().was_killed) {
    outcome.notes.push_back(
        fmt::format("the program was killed, as it still ran {} s after SIGTERM.", kGrace.count()));
  }
  return outcome;
}

void Runner::run_program(Job& program, Watch& watch, Outcome& outcome) {
  while (!has_finished(program)) {
    check_time(program, work_, "the program has not ended");
    Job::wait({&program}, watch.look_if_due());
  }
  check_status(program, "program");
  work_.longest_seen = std::max(work_.longest_seen, program.age());
  outcome.run.figures[kTime] = program.account().seconds;
  if (!program.is_over() && !program.processes().empty()) {
    outcome.notes.emplace_back(
        "the program left processes running, which were ended. For a server, give --load.");
  }
  program.stop();
  pick_metrics(program, outcome.run);
}

void Runner::run_server(Job& server, Watch& watch, Outcome& outcome) {
  if (await_ready(server, watch)) {
    outcome.run.figures[kStartUp] = server.age().count();
  } else {
    outcome.notes.emplace_back(
        "the server listens on no socket, so it was loaded once it was idle. Give --ready.");
  }
  start_.longest_seen = std::max(start_.longest_seen, server.age());
  watch.look();

  Job load(in_shell(experiment_.load), plain_, kept_bytes(true));
  while (!has_finished(load)) {
    check_time(load, work_, "the load has not ended");
    Job::wait({&server, &load}, watch.look_if_due());
    check_status(server, "server");
  }
  watch.look();
  if (load.account().status != 0) {
    // The load may be the first to notice that the server is dying.
    for (const auto end = Clock::now() + 200ms; Clock::now() < end && !server.is_over();) {
      Job::wait({&server}, end - Clock::now());
    }
    check_status(server, "server");
  }
  check_status(load, "load");
  work_.longest_seen = std::max(work_.longest_seen, load.age());
  outcome.run.figures[kTime] = load.account().seconds;
  if (server.is_over()) {
    outcome.notes.emplace_back(
        "the server ended before the load did. Unless the load shuts it down, the load has "
        "measured something else.");
  }
  load.stop();
  server.stop();
  if (is_crash(server.account().status)) check_status(server, "server, as it was stopped,");
  pick_metrics(load, outcome.run);
}

// False if it has only fallen quiet.
bool Runner::await_ready(Job& server, Watch& watch) {
  const auto pause = [&](std::initializer_list<Job*> jobs, const char* complaint) {
    check_time(server, start_, complaint);
    watch.look_if_due();
    Job::wait(jobs, std::clamp<Seconds>(server.age() / 50, 1ms, 100ms));
    check_status(server, "server");
    if (server.is_over()) throw FailedRun("the server ended before it was ready.", server);
  };
  if (experiment_.ready.empty()) {
    while (!listens(server)) {
      if (watch.idle_time() > kQuietServer) return false;
      pause({&server}, "the server listens on no socket");
    }
    return true;
  }
  for (;;) {
    Job probe(in_shell(experiment_.ready), plain_, kTailBytes);
    while (!has_finished(probe)) pause({&server, &probe}, "--ready has not succeeded");
    const int status = probe.account().status;
    if (WIFEXITED(status) && WEXITSTATUS(status) == kExitNotFound) {
      check_status(probe, "command of --ready");
    }
    if (status == 0 && probe.account().has_exited) return true;
    pause({&server}, "--ready has not succeeded");
  }
}

// Nothing tells when a program that is no server has started, so this stands for it.
double Runner::time_empty_program(const Contender& contender) {
  await_refill();
  Job empty(in_shell(":"), contender.environment, kTailBytes);
  while (!has_finished(empty)) {
    check_time(empty, start_, "an empty program has not ended");
    Job::wait({&empty}, 100ms);
  }
  check_status(empty, "empty program that tries the allocator");
  return empty.account().seconds;
}

// The daemon fills a new instance after each lease. That must slow no run, whoever's it is.
void Runner::await_refill() const {
  if (!file_ || file_->arenas[0].backing != config::Backing::kReserved) return;
  for (const auto end = Clock::now() + kLongestRefill; Clock::now() < end; Job::wait({}, 10ms)) {
    lease::Status status;
    try {
      status = lease::query(file_->socket, kDaemonPatience);
    } catch (const Error&) {
      return;  // the library will say what is wrong, or fall back
    }
    const auto arena =
        std::ranges::find(status.arenas, file_->arenas[0].name, &lease::ArenaStatus::name);
    if (arena == status.arenas.end()) return;
    if (std::ranges::none_of(arena->instances, [](const lease::InstanceStatus& instance) {
          return instance.state == "filling";
        })) {
      return;
    }
  }
}

void Runner::pick_metrics(const Job& job, Run& run) {
  try {
    for (Metric& metric : experiment_.metrics) run.figures.emplace_back(metric.pick(job.output()));
  } catch (const Error& error) {
    throw FailedRun(error.what(), job);
  }
}

Seconds Runner::limit_of(const Patience& patience) const {
  if (experiment_.timeout != 0) return Seconds(experiment_.timeout);
  return patience.longest_seen == 0s ? patience.at_first : 10 * patience.longest_seen + 20s;
}

void Runner::check_time(const Job& job, const Patience& patience, const char* complaint) const {
  if (job.age() < limit_of(patience)) return;
  throw FailedRun(
      fmt::format("{} after {}. If that is no hang, give a longer --timeout.", complaint,
                  format_figure(limit_of(patience).count(), Measure::kSeconds)),
      job);
}

size_t Runner::kept_bytes(bool has_metrics) const {
  return has_metrics && !experiment_.metrics.empty() ? kMetricsBytes : kTailBytes;
}

}  // namespace hugeslab::cli
