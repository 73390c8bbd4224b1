// `hugeslab profile` is a program of its own, so that `hugeslab run` loads neither elfutils nor
// what that brings along.
#include <fmt/format.h>
#include <sys/resource.h>

#include <CLI/CLI.hpp>
#include <filesystem>
#include <fstream>
#include <thread>

#include "cli/commands.hpp"
#include "cli/common/arguments.hpp"
#include "cli/common/text.hpp"
#include "cli/profile/capture.hpp"
#include "cli/profile/control.hpp"
#include "cli/profile/debug_files.hpp"
#include "cli/profile/pprof.hpp"
#include "cli/profile/views.hpp"
#include "os/error.hpp"
#include "profile/layout.hpp"

namespace hugeslab::cli {
namespace {

struct Request {
  pid_t pid = 0;
  std::string output;
  std::string flame;
  std::string since;
  double seconds = 0;
  Measure measure = kInuseSpace;
  size_t top = 10;
  size_t depth = 8;
  bool start = false;
  size_t interval = 512 * KiB;
  bool stop = false;
  bool debuginfod = false;
};

void describe(CLI::App& app, Request& request) {
  app.add_option("PID", request.pid, "A process on hugeslab")
      ->required()
      ->check(is_pid)
      ->type_name("");
  app.add_option("-o,--output", request.output, "Write pprof's format, and print nothing")
      ->check(is_given)
      ->type_name("FILE");
  app.add_option("-f,--flame", request.flame, "Write a flame graph, as .svg or .html")
      ->check(is_given)
      ->type_name("FILE");
  CLI::Option* since =
      app.add_option("--since", request.since, "The growth since --output wrote this file")
          ->check(is_given)
          ->type_name("FILE");
  const auto is_duration = [](const std::string& text) -> std::string {
    const double seconds = config::to_number<double>(text).value_or(0);
    return seconds >= 0.01 && seconds <= 86400 ? ""
                                               : "give a number of seconds from 0.01 to 86400.";
  };
  app.add_option("--seconds", request.seconds, "The growth from now until then")
      ->check(is_duration)
      ->excludes(since)
      ->type_name("SECONDS");

  CLI::Option* start = app.add_flag("--start", request.start,
                                    "Turn the profiler on; with --seconds, report after that time")
                           ->excludes(since);
  const auto set_interval = [&request](const std::string& text) {
    try {
      request.interval = config::parse_profile(text);
    } catch (const Error& error) {
      throw CLI::ValidationError("--every", error.what());
    }
    if (request.interval == 0) throw CLI::ValidationError("--every", "give a size, or use --stop.");
  };
  app.add_option_function<std::string>("--every", set_interval,
                                       "The mean bytes between two samples. Default: 512K")
      ->needs(start)
      ->type_name("BYTES");
  app.add_flag("--stop", request.stop, "Report, and then turn the profiler off");
  app.add_flag("--debuginfod", request.debuginfod, "Ask DEBUGINFOD_URLS for missing debug files");
  app.parse_complete_callback([&request] {
    const bool reports = request.stop || !request.output.empty() || !request.flame.empty();
    if (request.start && request.seconds == 0 && reports) {
      throw CLI::ValidationError("--start", "there is nothing to report yet. Add --seconds.");
    }
  });

  std::vector<std::string> keys;
  keys.reserve(kMeasures);
  for (const MeasureName& name : kMeasureNames) keys.emplace_back(name.key);
  const auto set_measure = [&request, keys](const std::string& key) {
    request.measure = static_cast<Measure>(std::ranges::find(keys, key) - keys.begin());
  };
  app.add_option_function<std::string>(
         "--by", set_measure,
         "inuse_space (the default), inuse_objects, alloc_space,\nalloc_objects or pinned_space")
      ->check(CLI::IsMember(keys).description(""))
      ->type_name("MEASURE");
  app.add_option("--top", request.top, "How many sites to print")
      ->check(CLI::Range(1, 100000).description(""))
      ->capture_default_str()
      ->type_name("N");
  app.add_option("--depth", request.depth, "How many frames to print of each")
      ->check(CLI::Range(1U, profile::kMaxDepth).description(""))
      ->capture_default_str()
      ->type_name("N");
  app.footer(R"(Examples:
  hugeslab profile 4711 --start                turn it on, unless `run --profile` has
  hugeslab profile 4711                        who holds the memory?
  hugeslab profile 4711 --seconds 60           who is growing?
  hugeslab profile 4711 --start --seconds 60 --stop
  hugeslab profile 4711 --by pinned_space      who keeps slabs from being reused?
  hugeslab profile 4711 --flame heap.svg
  hugeslab profile 4711 --output heap.pb.gz && go tool pprof -top heap.pb.gz)");
}

// Better now than after a long wait.
void check_writable(const std::string& path) {
  if (path.empty() || access(path.c_str(), W_OK) == 0) return;
  if (errno != ENOENT || access(std::filesystem::absolute(path).parent_path().c_str(), W_OK) != 0) {
    throw_errno("can't write " + printable(path));
  }
}

void write_text(const std::string& path, const std::string& text) {
  std::ofstream file(path);
  file << text;
  file.close();
  if (!file) throw_errno("can't write " + printable(path));
}

// Symbols keeps each of the process's libraries open.
void allow_many_files() {
  rlimit files = {};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
}

void perform(const Request& request) {
  check_writable(request.output);
  check_writable(request.flame);
  allow_many_files();
  set_debuginfod(request.debuginfod);
  std::optional<Profile> earlier;
  if (!request.since.empty()) earlier = read_pprof(request.since);
  if (request.start) {
    start_profiler(request.pid, request.interval);
    if (request.seconds == 0) {
      return print(fmt::format(
          "The profiler is on. `hugeslab profile {}` shows what is allocated from now on.\n",
          request.pid));
    }
  }
  if (request.seconds != 0) {
    earlier = capture(request.pid).profile;
    std::this_thread::sleep_for(std::chrono::duration<double>(request.seconds));
  }
  auto [profile, symbols] = capture(request.pid);
  if (earlier) profile.subtract(*earlier);

  if (!request.output.empty()) write_pprof(request.output, profile, *symbols, request.measure);
  if (!request.flame.empty())
    write_text(request.flame, flame_graph(profile, *symbols, request.measure));
  if (request.output.empty() && request.flame.empty()) {
    print(top_sites(profile, *symbols, request.measure, request.top, request.depth));
  }
  for (const std::string& warning : profile.warnings) remark("warning: " + warning);
  if (request.stop) stop_profiler(request.pid);
}

}  // namespace
}  // namespace hugeslab::cli

// NOLINTNEXTLINE(bugprone-exception-escape): CLI11 throws only if the options above clash.
int main(int argc, char** argv) {
  using namespace hugeslab::cli;
  CLI::App app(kProfileSummary, "hugeslab profile");
  Request request;
  describe(app, request);
  try {
    app.parse(argc, argv);
    perform(request);
    return 0;
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kExitUsage;
  } catch (const std::exception& error) {
    remark(error.what());
    return kExitFailure;
  }
}
