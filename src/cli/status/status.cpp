#include <fmt/format.h>

#include <cmath>
#include <thread>

#include "cli/commands.hpp"
#include "cli/common/config_file.hpp"
#include "cli/common/text.hpp"
#include "cli/status/json.hpp"
#include "cli/status/screen.hpp"
#include "cli/status/views.hpp"

namespace hugeslab::cli {
namespace {

struct Options {
  pid_t pid = 0;
  std::string config;
  bool json = false;
  bool watch = false;
  double interval = 1;  // in seconds
};

void declare(Command& command, Options& options) {
  command.pid(options.pid, "Any process on hugeslab; default: the daemon's view");
  command.config(options.config);
  command.json(options.json);
  const Option watch = command.flag("-w,--watch", options.watch, "Show it live; q quits");
  command.seconds("-n,--interval", options.interval, "Between frames; default: 1").needs(watch);
}

std::string daemon_frame(const Options& options) {
  const std::string socket = has_config(options.config)
                                 ? config::load(config_path(options.config)).socket
                                 : config::kDefaultSocket;
  try {
    const DaemonView daemon = inspect_daemon(socket);
    const Findings findings = Examiner().review(daemon.clients, daemon.status.config_path);
    return options.json ? to_json(daemon, findings, options.watch) : describe(daemon, findings);
  } catch (const Error& error) {
    throw Error(fmt::format("{} `hugeslab status PID` needs no daemon.", error.what()));
  }
}

std::string frame(const Options& options, Screen::Size size) {
  if (options.pid == 0) return daemon_frame(options);
  const Process process = inspect(options.pid);
  const Health health = Examiner().examine(process);
  if (options.json) return to_json(health, options.watch);
  return options.watch ? picture(health, size.columns, size.rows) : describe(health);
}

// Nothing once the process has ended. An exec or a restart of the daemon is waited out.
std::optional<std::string> next_frame(const Options& options, Screen::Size size) {
  try {
    return frame(options, size);
  } catch (const Error& error) {
    if (error.code() == ESRCH) return std::nullopt;
    return options.json ? to_json(error) : error.what() + std::string("\n");
  }
}

// Returns false if the process ended first.
bool watch(const Options& options) {
  const std::chrono::milliseconds interval(std::lround(options.interval * 1000));
  if (options.json || !on_terminal()) {
    while (const auto text = next_frame(options, Screen::kUsualSize)) {
      print(options.json ? *text : *text + '\n');
      std::this_thread::sleep_for(interval);
    }
    return false;
  }
  Screen screen;
  while (const auto text = next_frame(options, Screen::size())) {
    Screen::show(*text);
    if (!screen.wait(interval)) return true;
  }
  return false;
}

int status(const Options& options) {
  // Also under --watch: what is wrong from the start is an error.
  const std::string first = frame(options, Screen::kUsualSize);
  if (!options.watch) {
    print(first);
  } else if (!watch(options)) {
    remark(fmt::format("process {} has ended.", options.pid));
  }
  return 0;
}

}  // namespace

void add_status(CommandLine& line) {
  line.add("status", "Look inside a process, or list the daemon's arenas", R"(
  hugeslab status
  hugeslab status 4711
  hugeslab status 4711 --watch
  hugeslab status 4711 --json | jq .live_bytes)",
           declare, status);
}

}  // namespace hugeslab::cli
