#include "cli/commands.hpp"

// NOLINTNEXTLINE(bugprone-exception-escape): CLI11 throws only if a command's options clash.
int main(int argc, char** argv) {
  using namespace hugeslab::cli;
  CommandLine line("Runs programs on the hugeslab allocator, and looks inside them.", R"(Examples:
  hugeslab doctor                      is this host ready?
  hugeslab run -- redis-server         try it: no daemon, no file, no root
  hugeslab compare -- ./batch-job      is it better on hugeslab?
  hugeslab status $(pidof redis-server)
  hugeslab profile $(pidof server)     who holds its memory?
  hugeslab size -- ./load-test.sh      how large an arena does it need?

See `hugeslab COMMAND --help`, hugeslab(1) and hugeslab.toml(5).)");
  for (const auto add : {add_compare, add_run, add_check, add_doctor, add_status, add_metrics,
                         add_size, add_profile}) {
    add(line);
  }
  return line.perform(argc, argv);
}
