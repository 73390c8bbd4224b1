#include <fmt/format.h>

#include <algorithm>
#include <sstream>

#include "cli/commands.hpp"
#include "cli/common/text.hpp"
#include "cli/launch/launch.hpp"
#include "cli/size/trial.hpp"
#include "config/config.hpp"
#include "config/values.hpp"

namespace hugeslab::cli {
namespace {

struct Options {
  std::string arena;
  std::string process;
  unsigned headroom = 15;  // in percent
  std::vector<std::string> command;
};

void declare(Command& command, Options& options) {
  const auto set_arena = [&](const std::string& name) {
    if (!config::is_arena_name(name))
      throw Error("use 1 to 63 of a-z, A-Z, 0-9, _, - and the dot.");
    options.arena = name;
  };
  command.parsed("-a,--arena", "NAME", set_arena, "The name to print; default: the program's");
  command.text("-p,--process", "TEXT", options.process,
               "The one to size, by name or part of its command line; default: the server");
  command.number("--headroom", "PERCENT", options.headroom, 0, 1000,
                 "Added to the peak; default: 15");
  command.program(options.command);
}

using Programs = std::vector<const Program*>;

// Small, so that the program runs as in a tight arena: the heap empties its caches before it grows.
constexpr size_t kTrialBytes = 16 * MiB;
constexpr size_t kListed = 10;
constexpr size_t kListedLineBytes = 48;

// Those that listen come first: in a script, that is the server rather than its load generator.
Programs rank(const Trial& trial) {
  Programs programs;
  for (const Program& program : trial.programs()) {
    if (program.need != 0) programs.push_back(&program);
  }
  std::ranges::stable_sort(programs, std::greater(), [](const Program* program) {
    return std::pair(program->listens, program->need);
  });
  return programs;
}

// By name, or else by a part of its command line. Null if there is none.
const Program* choose(const Programs& programs, const std::string& wanted) {
  if (wanted.empty()) return programs[0];
  auto found = std::ranges::find_if(programs, [&](auto* it) { return it->names.contains(wanted); });
  if (found != programs.end()) return *found;
  const auto mentions = [&](const Program* program) {
    return program != nullptr && program->command_line.find(wanted) != std::string::npos;
  };
  // A shell's line may quote those of the programs that it starts.
  found = std::ranges::find_if(programs, [&](const Program* program) {
    return mentions(program) && std::ranges::none_of(programs, [&](const Program* other) {
             return other->starter == program && mentions(other);
           });
  });
  return found != programs.end() ? *found : nullptr;
}

size_t with_headroom(const Program& program, unsigned headroom) {
  return round_up(program.need * (100 + headroom) / 100, kHugePage);
}

// As comments. Of programs that look alike, the first stands for all.
std::string list(const Programs& programs, const Program* chosen, unsigned headroom) {
  Table table("llrrll", {"", "PROCESS", "NEEDED", "SIZE", "LISTENS", "COMMAND LINE"});
  std::set<std::pair<std::string, std::string>> seen;
  for (const Program* program : programs) {
    std::string line = program->command_line.substr(0, kListedLineBytes);
    if (line != program->command_line) line += "...";
    const bool is_new = seen.emplace(program->name, line).second;
    if (program != chosen && (!is_new || seen.size() > kListed)) continue;
    table.add({program == chosen ? "*" : "", printable(program->name),
               config::format_size(program->need),
               fmt::format("{}MiB", with_headroom(*program, headroom) / MiB),
               program->listens ? "yes" : "no", printable(line)});
  }
  std::string text;
  std::istringstream lines(table.text());
  for (std::string line; std::getline(lines, line);) text += "# " + line + '\n';
  if (seen.size() > kListed) text += "#    and smaller ones\n";
  return text + "# To size another, add --process with its name or a part of its command line.\n";
}

std::string family_keys(const Program& program) {
  std::string text;
  if (program.has_workers || program.daemonizes) {
    text += fmt::format(
        "# It {}, and had {} processes at once. Each takes an instance of that size.\n"
        "children = \"lease\"\n"
        "instances = {}\n",
        program.has_workers ? "forks workers" : "daemonizes", program.most_processes,
        std::min(program.most_processes, config::kMaxInstances));
  }
  return text;
}

std::string name_after(const std::string& command) {
  std::string name = command.empty() ? "server" : command;
  std::ranges::replace_if(
      name, [](char c) { return c == '.' || !config::is_arena_name({&c, 1}); }, '-');
  return name;
}

std::string propose(const Program& program, const Options& options) {
  const std::string name = options.arena.empty() ? name_after(program.name) : options.arena;
  return fmt::format(
      "# {} needed {} at its peak, metadata included.\n"
      "# This is that plus {}% headroom, in whole huge pages.\n"
      "[arena.{}]\n"
      "size = \"{}MiB\"\n{}",
      printable(program.name), config::format_size(program.need), options.headroom,
      name.find('.') == std::string::npos ? name : '"' + name + '"',
      with_headroom(program, options.headroom) / MiB, family_keys(program));
}

int size(const Options& options) {
  Launch launch;
  launch.command = options.command;
  launch.size = kTrialBytes;
  prepare_launch(launch);
  Trial trial;
  const int status = supervise(options.command, trial);
  const int failure = status != 0 ? status : kExitFailure;

  if (!trial.problem().empty()) remark("not all was measured: " + trial.problem());
  const Programs programs = rank(trial);
  if (programs.empty()) {
    remark("no process ran on hugeslab, so there is nothing to propose.");
    return failure;
  }
  if (status != 0) {
    remark(fmt::format("the program failed with status {}, so a full run may need more.", status));
  }
  const Program* const chosen = choose(programs, options.process);
  if (programs.size() > 1 || chosen == nullptr) {
    print(list(programs, chosen, options.headroom) + '\n');
  }
  if (chosen == nullptr) {
    remark(
        fmt::format("no process was called {:?} or had that in its command line. The list has "
                    "the size for each that ran.",
                    options.process));
    return failure;
  }
  print(propose(*chosen, options));
  return status;
}

}  // namespace

void add_size(CommandLine& line) {
  line.add("size", "Run a workload, and print the arena that it needs", R"(
  hugeslab size -- ./load-test.sh > orders.toml
  hugeslab size --arena cache --headroom 30 -- redis-server    load it, then Ctrl-C)",
           declare, size);
}

}  // namespace hugeslab::cli
