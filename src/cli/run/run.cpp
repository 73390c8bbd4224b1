#include <cstring>

#include "cli/commands.hpp"
#include "cli/launch/options.hpp"
#include "config/values.hpp"

namespace hugeslab::cli {
namespace {

// Tells `--profile 64K ./server` from `--profile ./server`, and from `--profile 7z`.
bool is_meant_as_profile(const char* word) {
  const bool is_size = std::strspn(word, "0123456789") != 0 &&
                       std::strspn(word, "0123456789. KMGTkmgtiBb") == std::strlen(word);
  return is_size || std::string_view(word) == "off";
}

void declare(Command& command, Launch& launch) {
  declare_arena(command, launch);
  const auto set_profile = [&](const std::string& text) {
    launch.profile = config::parse_profile(text);
  };
  command
      .parsed("--profile", "[BYTES]", set_profile,
              "Sample the heap, once in this many bytes; alone: 512KiB")
      .or_variable("HUGESLAB_PROFILE");
  command.allow_bare("--profile", "512KiB", is_meant_as_profile);
  command.flag("--checked", launch.checked, "Abort on heap misuse, with a diagnosis");
  command.flag("--strict", launch.strict, "Abort at the first growth, spill, failure or fallback")
      .or_variable("HUGESLAB_STRICT");
  command.program(launch.command);
}

int run(const Launch& launch) {
  prepare_launch(launch);
  return exec(launch.command);
}

}  // namespace

void add_run(CommandLine& line) {
  line.add("run", "Run a program on hugeslab", R"(
  hugeslab run -- redis-server --port 7000
  hugeslab run --size 2G -- ./server
  hugeslab run --config orders.toml -- ./server
  hugeslab run --profile -- ./server
  hugeslab run --strict -- ./load-test
  hugeslab run --checked -- ./tests)",
           declare, run);
}

}  // namespace hugeslab::cli
