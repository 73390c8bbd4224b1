// How a command declares its options. CLI11 does the work, behind this header because it is slow
// to compile.
#pragma once

#include <sys/types.h>

#include <functional>
#include <list>
#include <memory>
#include <string>
#include <vector>

#include "cli/common/exit.hpp"

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
class Option;
}  // namespace CLI

namespace hugeslab::cli {

class Option {
 public:
  explicit Option(CLI::Option* option) : option_(option) {}

  Option& or_variable(const char* name);
  Option& needs(const Option& other);

 private:
  CLI::Option* option_;
};

// `names` are as in "-c,--config". `kind` stands for the value in the help.
class Command {
 public:
  using Take = std::function<void(const std::string&)>;  // throws Error at a bad value

  Option flag(const char* names, bool& value, const char* help);
  // An empty value is refused.
  Option text(const char* names, const char* kind, std::string& value, const std::string& help);
  Option number(const char* names, const char* kind, unsigned& value, unsigned least, unsigned most,
                const char* help);
  Option seconds(const char* names, double& value, const char* help);
  Option parsed(const char* names, const char* kind, const Take& take, const char* help);
  Option repeated(const char* names, const char* kind, const Take& take, const char* help);
  // The option `name` stands for `value` unless the next word is meant as its own.
  void allow_bare(const char* name, const char* value, bool (*is_meant)(const char* word));

  // `otherwise` is the default for the help, where that is not the usual path.
  void config(std::string& path, const std::string& otherwise = "");
  void json(bool& wanted);
  void pid(pid_t& pid, const char* help);
  void pids(std::vector<pid_t>& pids, const char* help);
  // The last words. If the command then throws, it exits with kExitNotLaunched.
  void program(std::vector<std::string>& words);
  // All words, unread, for a command that is a program of its own.
  void pass_on(std::vector<std::string>& words);

 private:
  friend class CommandLine;

  struct Bare {
    std::string name;
    std::string spelled_out;
    bool (*is_meant)(const char*);
  };

  int find_program_word(int argc, char** argv);

  CLI::App* app_ = nullptr;
  std::function<int()> perform_;
  std::vector<std::string>* last_words_ = nullptr;
  bool passes_on_ = false;
  std::vector<Bare> bare_;
};

class CommandLine {
 public:
  CommandLine(const char* summary, const char* footer);
  ~CommandLine();

  // `perform` returns the exit status, or throws Error.
  template <typename Options>
  void add(const char* name, const char* summary, const char* examples,
           void (*declare)(Command&, Options&), int (*perform)(const Options&)) {
    const auto options = std::make_shared<Options>();
    declare(add(name, summary, examples, [=] { return perform(*options); }), *options);
  }

  int perform(int argc, char** argv);

 private:
  Command& add(const char* name, const char* summary, const char* examples,
               std::function<int()> perform);

  std::unique_ptr<CLI::App> app_;
  std::list<Command> commands_;
};

}  // namespace hugeslab::cli
