#include "cli/launch/launch.hpp"

#include <dlfcn.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <sstream>

#include "cli/common/config_file.hpp"
#include "cli/common/exit.hpp"
#include "cli/common/text.hpp"
#include "cli/launch/program.hpp"
#include "os/error.hpp"
#include "process/holder.hpp"

namespace hugeslab::cli {
namespace {

namespace fs = std::filesystem;

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

void set_variable(const char* name, const std::string& value) {
  if ((value.empty() ? unsetenv(name) : setenv(name, value.c_str(), 1)) != 0) throw_errno(name);
}

bool is_named(const fs::path& library, std::string_view stem) {
  return library.filename().native().starts_with(stem);
}

// Whatever is preloaded is in this process too, so the loader can say whose malloc wins.
void remark_on_other_allocator() {
  Dl_info owner = {};
  if (dladdr(dlsym(RTLD_DEFAULT, "malloc"), &owner) == 0) return;
  const fs::path library = owner.dli_fname;
  if (variable("LD_PRELOAD").find(library.filename()) == std::string::npos) return;
  if (is_named(library, "libhugeslab") || is_named(library, "libc.so")) return;
  remark(
      fmt::format("LD_PRELOAD has another allocator, {:?}. hugeslab goes ahead of it and takes "
                  "its place; remove it from LD_PRELOAD.",
                  library.native()));
}

// The library would find the same mistakes, but perhaps only in a wrapper script's child.
void validate_choice(const Launch& launch) {
  if (launch.config.empty() && launch.arena.empty()) return;
  const config::Config file = config::load_for_malloc(config_path(launch.config), launch.arena);
  if (!fs::is_regular_file(file.path)) {
    throw Error(fmt::format("{}: the program has to read this again. Save it as a regular file.",
                            file.path));
  }
  if (file.arenas.empty()) return;  // all are shared, and malloc gets the embedded default
  const config::Arena& arena = file.arenas[0];
  if (launch.size != 0 && arena.backing == config::Backing::kReserved) {
    throw Error(
        fmt::format("{}: arena {:?} is reserved by the daemon, so --size can't change it. "
                    "Drop --size, or change the size in the file.",
                    arena.where, arena.name));
  }
}

}  // namespace

std::string find_companion(const char* build_folder, const char* library_folder, const char* name) {
  const fs::path here = fs::read_symlink("/proc/self/exe").parent_path();
  const fs::path built = (here / build_folder / name).lexically_normal();
  const fs::path installed =
      (here / HUGESLAB_BIN_TO_LIB / library_folder / name).lexically_normal();
  for (const fs::path& path : {built, installed}) {
    if (access(path.c_str(), R_OK) == 0) return path;
  }
  throw Error(
      fmt::format("can't read {}: {}. Install it with the command (meson install), and "
                  "move the two only together.",
                  installed.native(), std::strerror(errno)));
}

std::string find_library(bool checked) {
  return find_companion("../api", ".", checked ? "libhugeslab-checked.so" : "libhugeslab.so");
}

void set_preload(const fs::path& library) {
  std::string list = library;
  if (list.find_first_of(":;$") != std::string::npos) {
    throw Error(
        fmt::format("the loader can't preload {:?}. Put it under a path without "
                    "':', ';' or '$'.",
                    list));
  }
  // A space ends an entry of LD_PRELOAD, but not one of the search path.
  if (list.find(' ') != std::string::npos) {
    const std::string search = variable("LD_LIBRARY_PATH");
    set_variable("LD_LIBRARY_PATH",
                 library.parent_path().native() + (search.empty() ? "" : ":") + search);
    list = library.filename();
  }
  std::string others = variable("LD_PRELOAD");
  std::ranges::replace(others, ':', ' ');
  std::istringstream entries(others);
  for (std::string entry; entries >> entry;) {
    if (!is_named(entry, "libhugeslab")) list += (list.empty() ? "" : ":") + entry;
  }
  set_variable("LD_PRELOAD", list);
}

void prepare_launch(const Launch& launch) {
  validate_choice(launch);
  const std::string library = find_library(launch.checked);
  const bool preload = needs_preload(find_program(launch.command[0]), library);
  if (!preload && launch.checked) {
    throw Error(
        fmt::format("{:?} has libhugeslab.a linked in, which --checked can't replace. "
                    "Link it with -lhugeslab-checked instead.",
                    launch.command[0]));
  }
  remark_on_other_allocator();
  set_preload(preload ? library : "");
  // Absolute, since the program may change directory and then exec.
  set_variable("HUGESLAB_CONFIG", launch.config.empty() ? "" : fs::absolute(launch.config));
  set_variable("HUGESLAB_ARENA", launch.arena);
  set_variable("HUGESLAB_SIZE", launch.size == 0 ? "" : std::to_string(launch.size));
  set_variable("HUGESLAB_PROFILE", launch.profile ? std::to_string(*launch.profile) : "");
  set_variable("HUGESLAB_STRICT", launch.strict ? "1" : "");
  // The program is the arena's holder, even if another holder started this command.
  process::forget_holder();
}

void leave_hugeslab() {
  set_preload("");
  for (const char* name : {"HUGESLAB_CONFIG", "HUGESLAB_ARENA", "HUGESLAB_SIZE"}) unsetenv(name);
}

std::vector<std::string> environment_after(const std::function<void()>& change) {
  const auto current = [] {
    std::vector<char*> variables;
    for (char** each = environ; each != nullptr && *each != nullptr; ++each)
      variables.push_back(*each);
    return variables;
  };
  const std::vector<char*> before = current();  // glibc never frees a variable's text
  change();
  const std::vector<char*> after = current();
  clearenv();
  for (char* each : before) putenv(each);
  return {after.begin(), after.end()};
}

int cannot_run(const std::string& program, int code) {
  remark(fmt::format("can't run {:?}: {}.", program, std::strerror(code)));
  return code == ENOENT ? kExitNotFound : kExitNotExecutable;
}

int exec(const std::vector<std::string>& command) {
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (const std::string& word : command) arguments.push_back(const_cast<char*>(word.c_str()));
  arguments.push_back(nullptr);
  execvp(arguments[0], arguments.data());
  return cannot_run(command[0], errno);
}

}  // namespace hugeslab::cli
