#include "cli/compare/loader.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <link.h>

#include <climits>
#include <sstream>

#include "cli/compare/job.hpp"
#include "cli/inspect/procfs.hpp"
#include "cli/launch/launch.hpp"
#include "cli/launch/program.hpp"

namespace hugeslab::cli {
namespace {

// Against a list that is damaged, or changes under us.
constexpr size_t kMaxEntries = 1024;

// A file of /proc/PID. What can't be read is zeros.
class Records {
 public:
  Records(pid_t pid, const char* name)
      : file_(open(fmt::format("/proc/{}/{}", pid, name).c_str(), O_RDONLY | O_CLOEXEC)) {}

  template <typename Record>
  Record at(uintptr_t table, size_t index = 0) const {
    Record record = {};
    const auto offset = static_cast<off_t>(table + index * sizeof record);
    return pread(file_.get(), &record, sizeof record, offset) > 0 ? record : Record{};
  }

 private:
  os::Fd file_;
};

// As a debugger finds it: by the program's headers and its dynamic section.
uintptr_t find_link_map(pid_t pid, const Records& memory) {
  std::map<uint64_t, uint64_t> told;
  for (const auto& entry : Records(pid, "auxv").at<std::array<ElfW(auxv_t), 64>>(0)) {
    told[entry.a_type] = entry.a_un.a_val;
  }
  uintptr_t bias = 0;
  uintptr_t dynamic = 0;
  for (size_t i = 0; i < std::min<size_t>(told[AT_PHNUM], kMaxEntries); ++i) {
    const auto segment = memory.at<ElfW(Phdr)>(told[AT_PHDR], i);
    if (segment.p_type == PT_PHDR) bias = told[AT_PHDR] - segment.p_vaddr;
    if (segment.p_type == PT_DYNAMIC) dynamic = segment.p_vaddr;
  }
  for (size_t i = 0; dynamic != 0 && i < kMaxEntries; ++i) {
    const auto entry = memory.at<ElfW(Dyn)>(bias + dynamic, i);
    if (entry.d_tag == DT_NULL) break;
    if (entry.d_tag != DT_DEBUG) continue;
    const auto list = memory.at<r_debug>(entry.d_un.d_ptr);
    return list.r_state == r_debug::RT_CONSISTENT ? reinterpret_cast<uintptr_t>(list.r_map) : 0;
  }
  return 0;
}

}  // namespace

// As ldd asks, so none of the library's code runs.
std::string locate_library(const std::string& name) {
  const Environment environment = environment_after([&] {
    unsetenv("LD_PRELOAD");
    set_preload(name);
    setenv("LD_TRACE_LOADED_OBJECTS", "1", 1);
  });
  Job listing({"/proc/self/exe"}, environment, MiB);
  while (!listing.is_over()) Job::wait({&listing}, Seconds(1));

  const std::string file = name.substr(name.rfind('/') + 1);
  std::istringstream lines(listing.output());
  for (std::string line; std::getline(lines, line);) {
    const size_t start = line.find('/');
    const size_t end = line.rfind(" (0x");
    if (!line.starts_with('\t') || end == std::string::npos || start > end) continue;
    std::string path = line.substr(start, end - start);
    if (path.ends_with('/' + file)) return path;
  }
  return "";
}

bool MallocFinder::has_malloc(const std::string& path, bool is_program) {
  const auto [entry, is_new] = known_.try_emplace(path);
  if (is_new) entry->second = defines_malloc(path) || (is_program && is_static(path));
  return entry->second;
}

std::string MallocFinder::owner_in(pid_t pid) {
  static const std::string self = procfs::executable(getpid());
  std::string program = procfs::executable(pid);
  if (program.empty() || program == self) return "";  // it has yet to exec
  if (has_malloc(program, true)) return program;

  const Records memory(pid, "mem");
  uintptr_t next = find_link_map(pid, memory);
  for (size_t i = 0; next != 0 && i < kMaxEntries; ++i) {
    const auto object = memory.at<link_map>(next);
    auto name = memory.at<std::array<char, PATH_MAX>>(reinterpret_cast<uintptr_t>(object.l_name));
    name.back() = '\0';
    if (name[0] == '/' && has_malloc(name.data(), false)) return name.data();
    next = reinterpret_cast<uintptr_t>(object.l_next);
  }
  return "";
}

}  // namespace hugeslab::cli
