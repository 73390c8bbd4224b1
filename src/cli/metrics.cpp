// Prometheus's text format. Names and labels are for good: add, never rename or remove.
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>
#include <map>
#include <set>

#include "cli/commands.hpp"
#include "cli/inspect.hpp"
#include "cli/text.hpp"
#include "lease/client.hpp"

namespace hugeslab::cli {
namespace {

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
  void add(const std::string& name, const char* help, const std::string& labels, uint64_t value) {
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

void add_node(Exposition& out, const std::string& owner, const report::Node& node) {
  const std::string at = fmt::format("{},node=\"{}\"", owner, node.id);
  out.add("arena_bytes", "Size of the arena, without growth.", at, node.arena_bytes);
  out.add("grown_bytes", "Memory mapped beyond the arena.", at, node.grown_bytes);
  out.add("metadata_bytes", "The allocator's own share of the arena.", at, node.metadata_bytes);
  out.add("live_bytes", "Blocks that the program holds.", at, node.bytes.live);
  out.add("cached_bytes", "Free blocks in fronts and pools.", at, node.bytes.cached);
  out.add("free_bytes", "Memory that is neither live, cached nor metadata.", at, node.bytes.free);
  out.add("peak_bytes", "The most room ever needed: metadata and slabs in use.", at,
          node.bytes.peak);
  out.add("largest_free_run_bytes", "The longest stretch of free slabs.", at,
          node.largest_free_run);
  out.add("remote_spills_total", "Blocks given to threads of other nodes.", at, node.spills);
}

void add_process(Exposition& out, const Process& process) {
  std::map<std::string, unsigned> seen;  // a process may hold several instances of one arena
  for (const report::Arena& arena : process.arenas) {
    const unsigned nth = ++seen[arena.name];
    const std::string owner =
        fmt::format("pid=\"{}\",{},{},{}", process.pid, label("command", process.command),
                    label("arena", nth == 1 ? arena.name : fmt::format("{}#{}", arena.name, nth)),
                    label("role", role_of(arena)));
    out.add("client_info", "What a process got, in the labels.",
            fmt::format("{},{},{},{},{}", owner, label("backing", arena.backing),
                        label("chosen_backing", arena.chosen_backing), label("front", arena.front),
                        label("when_full", arena.when_full)),
            1);
    out.add("fell_back", "1 if the process did not get what was configured.", owner,
            arena.fallback.empty() ? 0 : 1);
    out.add("page_size_bytes", "Size of the arena's pages.", owner, arena.page_size);
    out.add("failed_allocations_total", "Requests that found no memory.", owner,
            arena.failed_allocations);
    out.add("drains_total", "Times that a full arena emptied other cores' fronts.", owner,
            arena.drains);
    out.add("fork_copies_total", "Forks that copied the arena.", owner, arena.fork_copies);
    for (const report::Node& node : arena.nodes) add_node(out, owner, node);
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

}  // namespace

int metrics(const Options& options) {
  Survey survey = options.pids.empty() ? inspect_all() : Survey();
  for (const pid_t pid : std::set(options.pids.begin(), options.pids.end())) {
    survey.processes.push_back(inspect(pid));
  }
  Exposition out;
  for (const Process& process : survey.processes) add_process(out, process);
  for (const std::string& problem : survey.problems) remark(problem);
  out.add("unreadable_processes", "Processes seen to be on hugeslab whose figures are missing.", "",
          survey.problems.size());

  // A file that is being edited must not silence the figures of what already runs.
  int exit_status = 0;
  try {
    if (has_config(options)) add_daemon(out, config::load(config_path(options)));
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

}  // namespace hugeslab::cli
