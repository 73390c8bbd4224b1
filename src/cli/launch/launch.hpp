// Starting a program on the allocator.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace hugeslab::cli {

// An empty `config` means that no file was named, by flag or by environment.
struct Launch {
  std::vector<std::string> command;
  std::string config;
  std::string arena;
  size_t size = 0;
  std::optional<size_t> profile;  // zero turns it off, whatever the file says
  bool checked = false;
  bool strict = false;
};

// A file that came with this command: in that folder beside the command's in the build tree, or
// else in that one of the prefix's libraries. Throws Error.
std::string find_companion(const char* build_folder, const char* library_folder, const char* name);

// The allocator that was built or installed with this command. Throws Error.
std::string find_library(bool checked);

// Sets this process's environment so that `launch.command` will run on the allocator, and on
// what `launch` chooses and nothing else. Throws Error if it would not.
void prepare_launch(const Launch& launch);

// Puts `library`, if any, ahead of what LD_PRELOAD has, less any hugeslab of an outer `run`.
void set_preload(const std::filesystem::path& library);

// Undoes what an outer `run` has set.
void leave_hugeslab();

// The variables, as "NAME=value", that `change` leaves. This process then gets its own back.
std::vector<std::string> environment_after(const std::function<void()>& change);

// Says why, and gives the exit status for that.
int cannot_run(const std::string& program, int code);

// Returns only if the program can't be run, and then as cannot_run() does.
int exec(const std::vector<std::string>& command);

}  // namespace hugeslab::cli
