// Prometheus's text format. Names and labels are for good: add, never rename or remove.
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>
#include <ctime>
#include <map>
#include <set>

#include "cli/commands.hpp"
#include "cli/common/config_file.hpp"
#include "cli/common/text.hpp"
#include "cli/review/health.hpp"
#include "lease/client.hpp"

namespace hugeslab::cli {
namespace {

struct Options {
  std::vector<pid_t> pids;
  std::string config;
  std::string output;
};

void declare(Command& command, Options& options) {
  command.pids(options.pids, "Only these processes");
  command.config(options.config);
  command.text("-o,--output", "FILE", options.output, "Replace this file, in one step");
}

std::string label(const char* name, std::string_view value) {
  std::string text = fmt::format("{}=\"", name);
  for (const char c : printable(value)) {
    if (c == '\\' || c == '"') text += '\\';
    text += c;
  }
  return text + '"';
}

// Collects samples in any order, since a metric's lines must stand together.
class Exposition {
 public:
  void add(const std::string& name, std::string_view help, const std::string& labels, auto value) {
    std::string& lines = metrics_[name];
    if (lines.empty()) {
      lines = fmt::format("# HELP hugeslab_{0} {1}\n# TYPE hugeslab_{0} {2}\n", name, help,
                          name.ends_with("_total") ? "counter" : "gauge");
    }
    lines +=
        fmt::format("hugeslab_{}{} {}\n", name, labels.empty() ? "" : '{' + labels + '}', value);
  }

  std::string text() const {
    std::string text;
    for (const auto& [name, lines] : metrics_) text += lines;
    return text;
  }

 private:
  std::map<std::string, std::string> metrics_;
};

// Prometheus wants the unit in the name, and time in seconds.
void add_figures(Exposition& out, const std::string& labels, const auto& figures) {
  using report::Figure;
  figures.for_each([&](const Figure& figure, uint64_t value) {
    const std::string name(figure.name);
    const std::string stem = name.substr(0, name.rfind('_'));
    switch (figure.kind) {
      case Figure::kLevel:
      case Figure::kLargest:
        return out.add(name, figure.help, labels, value);
      case Figure::kCount:
      case Figure::kAlarm:
        return out.add(name + "_total", figure.help, labels, value);
      case Figure::kTime:
        if (value != 0) out.add(stem + "_timestamp_seconds", figure.help, labels, value);
        return;
      case Figure::kDuration:
        return out.add(stem + "_seconds", figure.help, labels, static_cast<double>(value) / 1e9);
      case Figure::kUnlisted:
        return;
    }
  });
}

// These stand once, with the labels of the first arena.
void add_whole_process(Exposition& out, const std::string& owner, const Health& health) {
  out.add("library_info", "The version of the process's library, in a label.",
          owner + ',' + label("version", health.process.version), 1);
  out.add("page_faults_total", "Page faults of the whole process.", owner, health.stat.page_faults);
  out.add("major_page_faults_total", "Those of them that waited for a disk.", owner,
          health.stat.major_faults);
  out.add("workers_off_arena",
          "Processes, this one or its descendants, that work without the arena.", owner,
          health.workers_off_arena.size());
  if (!health.resident) return;
  out.add("small_page_bytes", "The process's resident memory that is not on huge pages.", owner,
          health.resident->small_page_bytes);
  out.add("locked_bytes", "Its share of the locked memory that it has mapped.", owner,
          health.resident->locked_bytes);
}

void add_memory(Exposition& out, const std::string& owner, const Health& health, size_t index) {
  if (const auto configured = health.configured_bytes[index]) {
    out.add("configured_bytes", "The size that the file now asks for a leased arena.", owner,
            *configured);
  }
  for (const report::Node& node : health.process.arenas[index].nodes) {
    add_figures(out, fmt::format("{},node=\"{}\"", owner, node.id), node);
  }
}

// Labels the second arena of one name "NAME#2".
class Names {
 public:
  std::string label_for(const std::string& name) {
    const unsigned nth = ++seen_[name];
    return label("arena", nth == 1 ? name : fmt::format("{}#{}", name, nth));
  }

 private:
  std::map<std::string, unsigned> seen_;
};

// Their memory stands once, under no process, so that a sum counts it once.
class SharedArenas {
 public:
  void add(Exposition& out, const Health& health, size_t index) {
    const report::Arena& arena = health.process.arenas[index];
    if (!inodes_.insert(arena.shared_inode).second) return;
    const std::string owner = names_.label_for(arena.name) + ',' + label("role", role_of(arena));
    out.add("shared_holders", "Processes that hold a shared arena.", owner,
            holders_of(arena.shared_inode).size());
    add_memory(out, owner, health, index);
  }

 private:
  std::set<uint64_t> inodes_;
  Names names_;
};

void add_process(Exposition& out, const Health& health, SharedArenas& shared) {
  const Process& process = health.process;
  Names names;  // a process may hold several instances of one arena
  for (size_t index = 0; index < process.arenas.size(); ++index) {
    const report::Arena& arena = process.arenas[index];
    const std::string owner =
        fmt::format("pid=\"{}\",{},{},{}", process.pid, label("command", process.command),
                    names.label_for(arena.name), label("role", role_of(arena)));
    if (index == 0) add_whole_process(out, owner, health);
    out.add("client_info", "What a process got, in the labels.",
            fmt::format("{},{},{},{},{}", owner, label("backing", arena.backing),
                        label("chosen_backing", arena.chosen_backing), label("front", arena.front),
                        label("when_full", arena.when_full)),
            1);
    out.add("fell_back", "1 if the process did not get what was configured.", owner,
            arena.fallback.empty() ? 0 : 1);
    out.add("page_size_bytes", "Size of the arena's pages.", owner, arena.page_size);
    add_figures(out, owner, arena.history);
    if (arena.shared_inode != 0) {
      shared.add(out, health, index);
    } else {
      add_memory(out, owner, health, index);
    }
  }
}

void add_daemon(Exposition& out, const config::Config& file) {
  if (std::ranges::count(file.arenas, config::Backing::kReserved, &config::Arena::backing) == 0) {
    return;
  }
  std::optional<lease::Status> status;
  try {
    status = lease::query(file.socket, kDaemonPatience);
  } catch (const Error& error) {
    remark(error.what());
  }
  out.add("daemon_up", "1 if hugeslabd answered.", "", status ? 1 : 0);
  if (!status) return;
  for (const lease::ArenaStatus& arena : status->arenas) {
    for (const char* state : {"filling", "ready", "leased", "failed"}) {
      out.add("daemon_instances", "Instances of an arena, by state.",
              label("arena", arena.name) + ',' + label("state", state),
              std::ranges::count(arena.instances, state, &lease::InstanceStatus::state));
    }
  }
}

// A collector must never see half a file. It reads only names that end in .prom.
void replace_file(const std::string& path, const std::string& text) {
  if (struct stat old = {}; lstat(path.c_str(), &old) == 0 && !S_ISREG(old.st_mode)) {
    throw Error(
        fmt::format("{} is not a regular file, and --output would replace it. Name "
                    "another, or redirect standard output.",
                    path));
  }
  std::string draft = path + ".XXXXXX";
  const os::Fd file(mkostemp(draft.data(), O_CLOEXEC));
  if (!file) throw_errno("can't create a file beside " + path);
  const mode_t mask = umask(0);
  umask(mask);
  errno = ENOSPC;  // what a short write means
  if (!os::write_file(draft, text) || fchmod(file.get(), 0666 & ~mask) != 0 ||
      rename(draft.c_str(), path.c_str()) != 0) {
    const int code = errno;
    unlink(draft.c_str());
    throw_errno("can't write " + path, code);
  }
}

int metrics(const Options& options) {
  Survey survey = options.pids.empty() ? inspect_all() : Survey();
  for (const pid_t pid : std::set(options.pids.begin(), options.pids.end())) {
    survey.processes.push_back(inspect(pid));
  }
  Exposition out;
  Examiner examiner;
  SharedArenas shared;
  for (const Process& process : survey.processes) {
    add_process(out, examiner.examine(process), shared);
  }
  for (const std::string& problem : survey.problems) remark(problem);
  out.add("unreadable_processes", "Processes seen to be on hugeslab whose figures are missing.", "",
          survey.problems.size());
  out.add("metrics_timestamp_seconds", "When these figures were read.", "", std::time(nullptr));

  // A file that is being edited must not silence the figures of what already runs.
  int exit_status = 0;
  try {
    if (has_config(options.config)) add_daemon(out, config::load(config_path(options.config)));
  } catch (const Error& error) {
    remark(error.what());
    exit_status = kExitFailure;
  }
  if (options.output.empty()) {
    print(out.text());
  } else {
    replace_file(options.output, out.text());
  }
  return exit_status;
}

}  // namespace

void add_metrics(CommandLine& line) {
  line.add("metrics", "Print every process's figures for Prometheus", R"(
  hugeslab metrics
  hugeslab metrics --output /var/lib/prometheus/node-exporter/hugeslab.prom)",
           declare, metrics);
}

}  // namespace hugeslab::cli
