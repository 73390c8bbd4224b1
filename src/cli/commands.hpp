// The commands of `hugeslab`, each in the folder of its name. docs/cli.md is the reference.
#pragma once

#include "cli/common/command_line.hpp"

namespace hugeslab::cli {

void add_compare(CommandLine& line);
void add_run(CommandLine& line);
void add_check(CommandLine& line);
void add_doctor(CommandLine& line);
void add_status(CommandLine& line);
void add_metrics(CommandLine& line);
void add_size(CommandLine& line);
void add_profile(CommandLine& line);

inline constexpr char kProfileSummary[] = "Show which call stacks hold a process's heap";

}  // namespace hugeslab::cli
