#include "cli/compare/contenders.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

#include "cli/compare/loader.hpp"
#include "cli/launch/program.hpp"
#include "os/error.hpp"

namespace hugeslab::cli {
namespace {

namespace fs = std::filesystem;

constexpr char kAsItIs[] = "as-is";

// Empty if none is installed.
std::string locate_by_name(const std::string& name) {
  static const std::map<std::string, Words> files = {
      {"glibc", {"libc.so.6"}},
      {"jemalloc", {"libjemalloc.so.2"}},
      {"mimalloc", {"libmimalloc.so.3", "libmimalloc.so.2"}},
      {"tcmalloc", {"libtcmalloc_minimal.so.4", "libtcmalloc.so.4"}}};
  if (name == "hugeslab") return find_library(false);
  const auto known = files.find(name);
  for (const std::string& file : known != files.end() ? known->second : Words{name}) {
    if (std::string path = locate_library(file); !path.empty()) return path;
  }
  return "";
}

std::string locate(const std::string& wanted) {
  std::error_code missing;
  const bool is_path = wanted.find('/') != std::string::npos ||
                       (wanted.find(".so") != std::string::npos && fs::exists(wanted, missing));
  if (is_path && access(wanted.c_str(), R_OK) != 0) throw_errno("--against: can't read " + wanted);
  std::string library = is_path ? locate_library(fs::absolute(wanted)) : locate_by_name(wanted);
  if (library.empty() && is_path) {
    throw Error(
        fmt::format("--against: the loader can't preload {:?}. Give a shared library for "
                    "this machine; `ldd` shows whether it lacks another.",
                    wanted));
  }
  if (library.empty()) {
    throw Error(
        fmt::format("--against: no {:?} is installed. Give the path of a library, or one "
                    "of as-is, glibc, jemalloc, mimalloc, tcmalloc and hugeslab.",
                    wanted));
  }
  if (!defines_malloc(library)) {
    throw Error(
        fmt::format("--against: {:?} has no malloc, so it would serve nothing. Give a "
                    "library that was built to replace malloc.",
                    library));
  }
  return library;
}

}  // namespace

std::vector<Contender> find_contenders(const Launch& launch, const Words& against) {
  const std::string ours = find_library(false);
  if (!needs_preload(find_program(launch.command[0]), ours)) {
    throw Error(
        fmt::format("{:?} has libhugeslab.a linked in, which no other allocator can "
                    "replace. Compare a build without it.",
                    launch.command[0]));
  }
  std::vector<Contender> contenders;
  std::map<std::string, unsigned> uses;
  const auto add = [&](const std::string& name, const std::string& library) {
    const unsigned nth = ++uses[name];
    const bool is_hugeslab = holds_hugeslab(library);
    const auto prepare = [&] {
      if (is_hugeslab) prepare_launch(launch);
      if (!is_hugeslab) leave_hugeslab();
      set_preload(library);
    };
    contenders.push_back({nth == 1 ? name : fmt::format("{}#{}", name, nth), library, is_hugeslab,
                          environment_after(prepare)});
  };

  add("hugeslab", ours);
  for (const std::string& wanted : against) {
    const std::string library = wanted == kAsItIs ? "" : locate(wanted);
    add(fs::path(wanted).filename(), library);
  }
  if (!against.empty()) return contenders;
  add(kAsItIs, "");
  for (const char* name : {"jemalloc", "mimalloc", "tcmalloc"}) {
    const std::string library = locate_by_name(name);
    if (defines_malloc(library)) add(name, library);
  }
  return contenders;
}

Environment plain_environment() { return environment_after(leave_hugeslab); }

}  // namespace hugeslab::cli
