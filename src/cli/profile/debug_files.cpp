#include "cli/profile/debug_files.hpp"

#include <elfutils/libdwelf.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <linux/openat2.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <zlib.h>

#include <algorithm>
#include <filesystem>
#include <span>

#include "cli/common/text.hpp"
#include "os/error.hpp"

namespace hugeslab::cli {
namespace {

using BuildId = std::span<const unsigned char>;

constexpr char kDebugFolder[] = "/usr/lib/debug";

BuildId as_build_id(const void* bytes, ssize_t length) {
  return {static_cast<const unsigned char*>(bytes), static_cast<size_t>(std::max(length, 0L))};
}

// Once it has a module's own debug information, elfutils asks for the part that dwz has moved out.
BuildId wanted_id(Dwfl_Module* module) {
  Dwarf_Addr bias = 0;
  dwfl_module_info(module, nullptr, nullptr, nullptr, &bias, nullptr, nullptr, nullptr);
  if (bias == static_cast<Dwarf_Addr>(-1)) {
    const unsigned char* bytes = nullptr;
    const int length = dwfl_module_build_id(module, &bytes, &bias);
    return as_build_id(bytes, length);
  }
  const char* name = nullptr;
  const void* bytes = nullptr;
  const ssize_t length =
      dwelf_dwarf_gnu_debugaltlink(dwfl_module_getdwarf(module, &bias), &name, &bytes);
  return as_build_id(bytes, length);
}

bool matches(const os::Fd& file, BuildId id, uint32_t checksum) {
  const std::unique_ptr<Elf, decltype(&elf_end)> elf(
      elf_begin(file.get(), ELF_C_READ_MMAP, nullptr), elf_end);
  if (id.empty()) {
    size_t size = 0;
    const char* const bytes = elf_rawfile(elf.get(), &size);
    return bytes != nullptr && crc32_z(0, reinterpret_cast<const Bytef*>(bytes), size) == checksum;
  }
  const void* bytes = nullptr;
  const ssize_t length = dwelf_elf_gnu_build_id(elf.get(), &bytes);
  return std::ranges::equal(as_build_id(bytes, length), id);
}

// Where gdb looks.
std::vector<std::string> candidates(BuildId id, const std::string& path, const char* link) {
  std::vector<std::string> paths;
  if (!id.empty()) {
    paths.push_back(fmt::format("{}/.build-id/{:02x}/{:02x}.debug", kDebugFolder, id[0],
                                fmt::join(id.subspan(1), "")));
  }
  if (link == nullptr) return paths;
  const auto folder = std::filesystem::path(path).parent_path();
  paths.insert(paths.end(),
               {folder / link, folder / ".debug" / link, kDebugFolder + (folder / link).string()});
  return paths;
}

}  // namespace

os::Fd open_if_regular(const os::Fd& name) {
  struct stat file = {};
  if (fstat(name.get(), &file) != 0 || !S_ISREG(file.st_mode)) return {};
  return os::Fd(open(fmt::format("/proc/self/fd/{}", name.get()).c_str(), O_RDONLY | O_CLOEXEC));
}

os::Fd find_debug_file(const os::Fd& root, Dwfl_Module* module, const std::string& path,
                       const char* link, uint32_t checksum) {
  const BuildId id = wanted_id(module);
  for (const std::string& candidate : candidates(id, path, link)) {
    // An absolute symbolic link means the same as it does to the process.
    const open_how how = {.flags = O_PATH | O_CLOEXEC, .mode = 0, .resolve = RESOLVE_IN_ROOT};
    const os::Fd name(syscall(SYS_openat2, root.get(), candidate.c_str(), &how, sizeof how));
    if (os::Fd file = open_if_regular(name); file && matches(file, id, checksum)) return file;
  }
  return {};
}

void set_debuginfod(bool wanted) {
  constexpr char kVariable[] = "DEBUGINFOD_URLS";
  if (!wanted) {
    unsetenv(kVariable);
    return;
  }
  const char* const servers = getenv(kVariable);
  if (servers == nullptr || *servers == '\0') {
    throw Error(fmt::format("--debuginfod has no server to ask. Name one in {}.", kVariable));
  }
  remark(fmt::format("asking {} for the debug files that are not here.", printable(servers)));
}

}  // namespace hugeslab::cli
