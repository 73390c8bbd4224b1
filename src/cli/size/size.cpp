#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <sstream>

#include "cli/commands.hpp"
#include "cli/common/text.hpp"
#include "cli/launch/launch.hpp"
#include "cli/size/proposal.hpp"
#include "config/config.hpp"
#include "config/values.hpp"
#include "os/file.hpp"

namespace hugeslab::cli {
namespace {

struct Options {
  std::string config;
  std::string arena;
  std::string process;
  unsigned headroom = kUsualHeadroom;
  std::vector<std::string> command;
};

void declare(Command& command, Options& options) {
  command.text("-c,--config", "FILE", options.config,
               "Size the arenas of this file, and print it with the new sizes");
  const auto set_arena = [&](const std::string& name) {
    if (!config::is_arena_name(name))
      throw Error("use 1 to 63 of a-z, A-Z, 0-9, _, - and the dot.");
    options.arena = name;
  };
  command.parsed("-a,--arena", "NAME", set_arena,
                 "malloc's arena; default: the file's only one, or the program's name");
  command.text("-p,--process", "TEXT", options.process,
               "The one to size, by name or part of its command line; default: the server");
  command.number("--headroom", "PERCENT", options.headroom, 0, 1000,
                 "Added to the peak; default: 20");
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
               fmt::format("{}MiB", with_headroom(program->need, headroom) / MiB),
               program->listens ? "yes" : "no", printable(line)});
  }
  std::string text;
  std::istringstream lines(table.text());
  for (std::string line; std::getline(lines, line);) text += "# " + line + '\n';
  if (seen.size() > kListed) text += "#    and smaller ones\n";
  return text + "# To size another, add --process with its name or a part of its command line.\n";
}

bool has_arena(const config::Config& file, const std::string& name) {
  return std::ranges::count(file.arenas, name, &config::Arena::name) != 0;
}

// One that the file doesn't have.
std::string name_after(const std::string& command, const config::Config& file) {
  std::string name = command.empty() ? "server" : command;
  std::ranges::replace_if(
      name, [](char c) { return c == '.' || !config::is_arena_name({&c, 1}); }, '-');
  while (has_arena(file, name)) name += "-heap";
  return name;
}

// As `run` would choose it. Empty where that would take --arena.
std::string malloc_arena_of(const Options& options, const config::Config& file) {
  for (const config::Arena& arena : file.arenas) {
    if (arena.name != options.arena || !arena.shared) continue;
    throw Error(fmt::format(
        "{}: arena {:?} is shared, so it can't serve malloc. Give --arena another, or none.",
        arena.where, arena.name));
  }
  if (!options.arena.empty() ||
      std::ranges::count(file.arenas, false, &config::Arena::shared) != 1) {
    return options.arena;
  }
  return std::ranges::find(file.arenas, false, &config::Arena::shared)->name;
}

// Stands in for the user's file during the trial. All but shared arenas are small, and grow.
class TrialFile {
 public:
  TrialFile(Draft draft, const config::Config& file, const std::string& malloc_arena) {
    const std::vector<Draft::Key> small = {{"size", std::to_string(kTrialBytes)},
                                           {"backing", "\"thp\""}};
    for (const config::Arena& arena : file.arenas) {
      if (!arena.shared) draft.table_of(arena.name).keys = small;
    }
    draft.table_of(malloc_arena).keys = small;
    const os::Fd created(mkostemp(path_.data(), O_CLOEXEC));
    if (!created) throw_errno("can't create " + path_);
    // A server may open an arena after it has changed its user.
    if (fchmod(created.get(), 0644) != 0 || !os::write_file(path_, draft.text())) {
      const int code = errno;
      unlink(path_.c_str());
      throw_errno("can't write " + path_, code);
    }
  }
  TrialFile(const TrialFile&) = delete;
  TrialFile& operator=(const TrialFile&) = delete;
  ~TrialFile() { unlink(path_.c_str()); }

  const std::string& path() const { return path_; }

 private:
  std::string path_ = std::filesystem::temp_directory_path() / "hugeslab-size-XXXXXX";
};

int size(const Options& options) {
  config::Config file;
  Draft draft;
  if (!options.config.empty()) {
    const auto text = os::read_file(options.config, config::kMaxFileBytes + 1);
    if (!text) throw_errno("can't read " + options.config);
    file = config::parse(*text, options.config);
    draft = Draft(*text);
  }
  const std::string malloc_arena = malloc_arena_of(options, file);

  Launch launch;
  launch.command = options.command;
  std::optional<TrialFile> trial_file;
  if (options.config.empty()) {
    launch.size = kTrialBytes;
  } else {
    launch.arena = malloc_arena.empty() ? name_after("", file) : malloc_arena;
    launch.config = trial_file.emplace(draft, file, launch.arena).path();
  }
  prepare_launch(launch);
  Trial trial(malloc_arena);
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
  Proposal proposal(draft, file, options.headroom);
  proposal.add_for_malloc(malloc_arena.empty() ? name_after(chosen->name, file) : malloc_arena,
                          *chosen);
  for (const auto& [name, use] : trial.named_arenas()) proposal.add_named(name, use);
  print(proposal.text());
  return status;
}

}  // namespace

void add_size(CommandLine& line) {
  line.add("size", "Run a workload, and print the arena that it needs", R"(
  hugeslab size -- ./load-test.sh > orders.toml
  hugeslab size --config orders.toml --arena heap -- ./server > new.toml
  hugeslab size --arena cache --headroom 30 -- redis-server    load it, then Ctrl-C)",
           declare, size);
}

}  // namespace hugeslab::cli
