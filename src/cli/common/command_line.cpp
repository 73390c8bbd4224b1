#include "cli/common/command_line.hpp"

#include <CLI/CLI.hpp>

#include "cli/common/arguments.hpp"
#include "cli/common/text.hpp"
#include "config/config.hpp"
#include "os/error.hpp"

namespace hugeslab::cli {
namespace {

Command::Take complaining(const std::string& names, const Command::Take& take) {
  return [name = names.substr(names.rfind("--")), take](const std::string& value) {
    try {
      take(value);
    } catch (const Error& error) {
      throw CLI::ValidationError(name, error.what());
    }
  };
}

}  // namespace

Option& Option::or_variable(const char* name) {
  option_->envname(name);
  return *this;
}

Option& Option::needs(const Option& other) {
  option_->needs(other.option_);
  return *this;
}

Option Command::flag(const char* names, bool& value, const char* help) {
  return Option(app_->add_flag(names, value, help));
}

Option Command::text(const char* names, const char* kind, std::string& value,
                     const std::string& help) {
  return Option(app_->add_option(names, value, help)->check(is_given)->type_name(kind));
}

Option Command::number(const char* names, const char* kind, unsigned& value, unsigned least,
                       unsigned most, const char* help) {
  const auto take = [&value, least, most](const std::string& text) {
    const auto number = config::to_number<unsigned>(text);
    if (!number || *number < least || *number > most) {
      throw Error('"' + text + "\" is not a whole number from " + std::to_string(least) + " to " +
                  std::to_string(most) + '.');
    }
    value = *number;
  };
  return parsed(names, kind, take, help);
}

Option Command::seconds(const char* names, double& value, const char* help) {
  const auto take = [&value](const std::string& text) {
    value = config::to_number<double>(text).value_or(0);
    if (value >= 0.01 && value <= 86400) return;
    throw Error("give a number of seconds from 0.01 to 86400.");
  };
  return parsed(names, "SECONDS", take, help);
}

Option Command::parsed(const char* names, const char* kind, const Take& take, const char* help) {
  return Option(app_->add_option_function<std::string>(names, complaining(names, take), help)
                    ->type_name(kind));
}

// Not as a vector, or CLI11 would take a value such as "[a,b]" apart.
Option Command::repeated(const char* names, const char* kind, const Take& take, const char* help) {
  const auto take_all = [take = complaining(names, take)](const CLI::results_t& values) {
    std::ranges::for_each(values, take);
    return true;
  };
  return Option(
      app_->add_option(names, take_all, help)->take_all()->check(is_given)->type_name(kind));
}

void Command::allow_bare(const char* name, const char* value, bool (*is_meant)(const char*)) {
  bare_.push_back({name, std::string(name) + '=' + value, is_meant});
}

void Command::config(std::string& path, const std::string& otherwise) {
  text("-c,--config", "FILE", path,
       "The TOML file; default: " + (otherwise.empty() ? config::kDefaultPath : otherwise))
      .or_variable("HUGESLAB_CONFIG");
}

void Command::json(bool& wanted) { flag("--json", wanted, "Print one JSON object"); }

void Command::pid(pid_t& pid, const char* help) {
  app_->add_option("PID", pid, help)->check(is_pid)->type_name("");
}

void Command::pids(std::vector<pid_t>& pids, const char* help) {
  app_->add_option("PID", pids, help)->check(is_pid)->type_name("");
}

void Command::program(std::vector<std::string>& words) {
  app_->add_option("PROGRAM", words, "The program and its arguments")->required()->type_name("");
  last_words_ = &words;
}

void Command::pass_on(std::vector<std::string>& words) {
  app_->set_help_flag();
  last_words_ = &words;
  passes_on_ = true;
}

// The first word that is not an option or its value, with or without "--"; argc if none.
// Gives a bare option its value, or CLI11 would take the program's name for that.
int Command::find_program_word(int argc, char** argv) {
  if (last_words_ == nullptr) return argc;
  int at = 2;
  while (!passes_on_ && at < argc && argv[at][0] == '-') {
    const std::string word = argv[at++];
    if (word == "--") break;
    const auto bare = std::ranges::find(bare_, word, &Bare::name);
    if (bare != bare_.end() && (at == argc || !bare->is_meant(argv[at]))) {
      argv[at - 1] = bare->spelled_out.data();
      continue;
    }
    const CLI::Option* option = app_->get_option_no_throw(word);
    if (option != nullptr && option->get_items_expected() > 0) ++at;
  }
  return std::min(at, argc);
}

CommandLine::CommandLine(const char* summary, const char* footer)
    : app_(std::make_unique<CLI::App>(summary, "hugeslab")) {
  app_->set_version_flag("--version", "hugeslab " HUGESLAB_VERSION);
  app_->require_subcommand(0, 1);
  app_->footer(footer);
}

CommandLine::~CommandLine() = default;

Command& CommandLine::add(const char* name, const char* summary, const char* examples,
                          std::function<int()> perform) {
  Command& command = commands_.emplace_back();
  command.app_ = app_->add_subcommand(name, summary)->footer(std::string("Examples:") + examples);
  command.perform_ = std::move(perform);
  return command;
}

int CommandLine::perform(int argc, char** argv) {
  const auto named = std::ranges::find_if(commands_, [&](const Command& command) {
    return argc > 1 && command.app_->get_name() == argv[1];
  });
  const bool is_known = named != commands_.end();
  // CLI11 sees the program's name only: it would take apart arguments such as "[a,b]".
  const int program = is_known ? named->find_program_word(argc, argv) : argc;
  try {
    app_->parse(is_known && named->passes_on_ ? program : std::min(argc, program + 1), argv);
  } catch (const CLI::ParseError& error) {
    return app_->exit(error) == 0 ? 0 : kExitUsage;
  }
  if (!is_known) {
    std::cerr << app_->help();
    return kExitUsage;
  }
  if (named->last_words_ != nullptr) named->last_words_->assign(argv + program, argv + argc);
  try {
    return named->perform_();
  } catch (const std::exception& error) {
    remark(error.what());
    return named->last_words_ != nullptr && !named->passes_on_ ? kExitNotLaunched : kExitFailure;
  }
}

}  // namespace hugeslab::cli
