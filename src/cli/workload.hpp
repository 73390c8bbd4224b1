// Running a program and all that it starts, with a look at each process before it ends.
#pragma once

#include <sys/types.h>

#include <functional>
#include <string>
#include <vector>

namespace hugeslab::cli {

// Calls `look` for every process several times a second, and once more while it is exiting but
// still has its memory. The program's standard output goes to standard error.
//
// Returns when all have ended, with the program's exit status as a shell gives it. SIGINT, SIGTERM
// or SIGHUP ends the program, which then counts as a success, or else the wait for what it left.
int supervise(const std::vector<std::string>& command, const std::function<void(pid_t)>& look);

}  // namespace hugeslab::cli
