#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <fstream>
#include <numeric>
#include <random>
#include <sstream>

#include "cli/commands.hpp"
#include "cli/common/text.hpp"
#include "cli/compare/progress.hpp"
#include "cli/compare/runner.hpp"
#include "cli/launch/options.hpp"
#include "cli/launch/program.hpp"

namespace hugeslab::cli {
namespace {

constexpr size_t kQuotedLines = 10;

struct Options {
  Experiment experiment;
  Words against;
  unsigned rounds = 10;
  bool json = false;
  std::string report;
};

void declare(Command& command, Options& options) {
  Experiment& experiment = options.experiment;
  declare_arena(command, experiment.launch);
  command.repeated(
      "--against", "NAME|LIBRARY",
      [&](const std::string& name) { options.against.push_back(name); },
      "as-is, glibc, jemalloc, mimalloc, tcmalloc, hugeslab or a path;\n"
      "default: as-is, and those of the three others that are installed");
  command.number("--rounds", "N", options.rounds, 1, 100000, "Runs of each; default: 10");
  const Option load = command.text("--load", "COMMAND", experiment.load,
                                   "The program is a server, and this shell command loads it");
  command
      .text("--ready", "COMMAND", experiment.ready,
            "Succeeds once the server is ready; default: when it listens")
      .needs(load);
  const auto add_metric = [&](const std::string& text) {
    const Metric metric(text);
    if (std::ranges::count(experiment.metrics, metric.name(), &Metric::name) != 0) {
      throw Error(
          fmt::format("two are called '{}'. Name them, as in less=NAME:REGEX.", metric.name()));
    }
    experiment.metrics.push_back(metric);
  };
  command.repeated("--metric", "REGEX", add_metric,
                   "Its group picks a figure from the output. Less is better,\n"
                   "unless it starts with more: or more=NAME:");
  command.seconds("--timeout", experiment.timeout,
                  "A start or a run that takes longer has hung; default: by those so far");
  command.json(options.json);
  command.text("--report", "FILE", options.report, "Write an HTML file with plots of every run");
  command.program(experiment.launch.command);
}

// Better now than after the last round. An earlier report stays until then.
void check_writable(const std::string& path) {
  const bool existed = access(path.c_str(), F_OK) == 0;
  if (!os::Fd(open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666))) {
    throw_errno("--report: can't write " + path);
  }
  if (!existed) unlink(path.c_str());
}

std::string last_lines(const std::string& output) {
  Words lines;
  std::istringstream stream(output);
  for (std::string line; std::getline(stream, line);) lines.push_back(line.substr(0, KiB));
  std::string text;
  for (size_t i = lines.size() - std::min(lines.size(), kQuotedLines); i < lines.size(); ++i) {
    text += "  | " + os::one_line(lines[i]) + '\n';
  }
  return text;
}

class Comparison {
 public:
  explicit Comparison(const Options& options)
      : contenders_(find_contenders(options.experiment.launch, options.against)),
        runner_(options.experiment) {
    results_.command = options.experiment.launch.command;
    results_.load = options.experiment.load;
    for (const Contender& contender : contenders_) {
      results_.contenders.push_back({contender.name, contender.library, {}, {}, {}});
    }
  }

  // Returns the exit status. Whatever happens, the whole rounds are kept.
  int play(unsigned rounds) {
    int status = kExitFailure;
    std::string output;
    try {
      const Progress progress(rounds, contenders_.size());
      while (results_.rounds() < rounds) play_round(progress);
      return 0;
    } catch (const Interrupted& interrupted) {
      results_.stopped = fmt::format("interrupted in round {}.", results_.rounds() + 1);
      status = 128 + interrupted.signal;
    } catch (const Error& error) {
      results_.stopped =
          fmt::format("{}, round {}: {}", running_, results_.rounds() + 1, error.what());
      if (const auto* failed = dynamic_cast<const FailedRun*>(&error)) output = failed->output;
    }
    remark(results_.stopped);
    std::fputs(last_lines(output).c_str(), stderr);
    return status;
  }

  Results results() const {
    Results results = results_;
    results.measures = usual_measures();
    for (const Metric& metric : runner_.metrics()) {
      results.measures.push_back({"", metric.name(),
                                  metric.is_time() ? Measure::kSeconds : Measure::kNumber,
                                  metric.better()});
    }
    return results;
  }

 private:
  void play_round(const Progress& progress) {
    std::vector<size_t> order(contenders_.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::shuffle(order, std::random_device());
    std::vector<Run> runs(order.size());
    for (unsigned turn = 0; turn < order.size(); ++turn) {
      const size_t who = order[turn];
      running_ = contenders_[who].name;
      progress.show(results_.rounds(), turn, running_);
      runs[who] = play_turn(who);
      runs[who].turn = turn;
    }
    for (size_t who = 0; who < runs.size(); ++who) {
      results_.contenders[who].runs.push_back(runs[who]);
    }
  }

  Run play_turn(size_t who) {
    const auto [run, busiest, notes] = runner_.run(contenders_[who]);
    results_.notes.insert(notes.begin(), notes.end());
    if (busiest) {
      Standing& standing = results_.contenders[who];
      standing.malloc_owner = busiest->malloc_owner;
      if (!busiest->heap.empty()) standing.heap = busiest->heap;
      if (!busiest->advice.empty()) results_.notes.insert(busiest->advice);
    }
    return run;
  }

  std::vector<Contender> contenders_;
  Runner runner_;
  Results results_;
  std::string running_;
};

int compare(const Options& options) {
  const std::string& program = options.experiment.launch.command[0];
  if (access(find_program(program).c_str(), X_OK) != 0) return cannot_run(program, errno);
  if (!options.report.empty()) check_writable(options.report);
  Comparison comparison(options);
  catch_interruptions();
  int status = comparison.play(options.rounds);

  const Results results = comparison.results();
  if (!options.report.empty() &&
      !(std::ofstream(options.report) << to_html(results) << std::flush)) {
    remark(fmt::format("can't write {}: {}", options.report, std::strerror(errno)));
    status = kExitFailure;
  }
  print(options.json ? to_json(results) : to_table(results));
  return status;
}

}  // namespace

void add_compare(CommandLine& line) {
  line.add("compare", "Measure a program on hugeslab and on other allocators", R"sh(
  hugeslab compare -- ./batch-job input.csv
  hugeslab compare --against glibc --rounds 30 --report orders.html -- ./replay
  hugeslab compare --size 256M --load 'redis-benchmark -p 7000 -t lpush' \
      --metric 'more=requests/s:([0-9.]+) requests per' -- redis-server --port 7000 --save '')sh",
           declare, compare);
}

}  // namespace hugeslab::cli
