// In `hugeslab` itself, which only hands over to main.cpp's program.
#include "cli/commands.hpp"
#include "cli/launch/launch.hpp"

namespace hugeslab::cli {
namespace {

using Words = std::vector<std::string>;

void declare(Command& command, Words& words) { command.pass_on(words); }

int hand_over(const Words& words) {
  Words command = {find_companion("profile", "hugeslab", "hugeslab-profile")};
  command.insert(command.end(), words.begin(), words.end());
  exec(command);
  return kExitFailure;
}

}  // namespace

void add_profile(CommandLine& line) {
  line.add("profile", kProfileSummary, "", declare, hand_over);
}

}  // namespace hugeslab::cli
