#include "cli/launch/program.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <link.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>

#include <cstdlib>
#include <cstring>
#include <sstream>

#include "os/error.hpp"
#include "os/file.hpp"

namespace hugeslab::cli {
namespace {

constexpr int kMaxInterpreters = 4;  // the kernel's limit

// A file's bytes; none if it can't be read. What lies outside the file reads as zeros.
class Image {
 public:
  explicit Image(const std::string& path) {
    const os::Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    struct stat status = {};
    if (!file || fstat(file.get(), &status) != 0) return;
    void* start = mmap(nullptr, status.st_size, PROT_READ, MAP_PRIVATE, file.get(), 0);
    if (start != MAP_FAILED) bytes_ = std::string_view(static_cast<char*>(start), status.st_size);
  }
  Image(const Image&) = delete;
  Image& operator=(const Image&) = delete;
  ~Image() { munmap(const_cast<char*>(bytes_.data()), bytes_.size()); }

  bool is_elf() const { return bytes_.starts_with(ELFMAG); }

  std::string interpreter() const {
    if (!bytes_.starts_with("#!")) return "";
    std::string path;
    std::istringstream(std::string(bytes_.substr(2, bytes_.find('\n') - 2))) >> path;
    return path;
  }

  bool has_architecture_of(const Image& other) const {
    return header().e_ident[EI_CLASS] == other.header().e_ident[EI_CLASS] &&
           header().e_machine == other.header().e_machine;
  }

  // A static PIE has a dynamic section too. The loader, run by hand, has one with its name.
  bool is_dynamic() const {
    for (size_t i = 0; i < header().e_phnum; ++i) {
      const auto segment = at<ElfW(Phdr)>(header().e_phoff, i);
      if (segment.p_type == PT_INTERP) return true;
      if (segment.p_type != PT_DYNAMIC) continue;
      for (size_t j = 0; const auto tag = at<ElfW(Dyn)>(segment.p_offset, j).d_tag; ++j) {
        if (tag == DT_SONAME) return true;
      }
    }
    return false;
  }

  bool defines_malloc() const {
    for (size_t i = 0; i < header().e_shnum; ++i) {
      const auto table = at<ElfW(Shdr)>(header().e_shoff, i);
      if (table.sh_type != SHT_DYNSYM || table.sh_size > bytes_.size()) continue;
      const size_t names = at<ElfW(Shdr)>(header().e_shoff, table.sh_link).sh_offset;
      for (size_t j = 0; j < table.sh_size / sizeof(ElfW(Sym)); ++j) {
        const auto symbol = at<ElfW(Sym)>(table.sh_offset, j);
        const std::string_view name = from(names + symbol.st_name);
        if (symbol.st_shndx != SHN_UNDEF && name.starts_with({"malloc\0", 7})) return true;
      }
    }
    return false;
  }

  // Stripping leaves the name of a variable that only the allocator has reason to read.
  bool holds_hugeslab() const { return bytes_.find("HUGESLAB_HOLDER") != std::string_view::npos; }

 private:
  std::string_view from(size_t offset) const {
    return bytes_.substr(std::min(offset, bytes_.size()));
  }

  template <typename Record>
  Record at(size_t table, size_t index) const {
    Record record = {};
    from(table + index * sizeof record).copy(reinterpret_cast<char*>(&record), sizeof record);
    return record;
  }

  ElfW(Ehdr) header() const { return at<ElfW(Ehdr)>(0, 0); }

  std::string_view bytes_;
};

// Why the kernel would set AT_SECURE, under which the loader and the library ignore the
// environment; null if it wouldn't.
const char* gained_privilege(const std::string& path) {
  struct stat file = {};
  struct statvfs mount = {};
  if (stat(path.c_str(), &file) != 0 || statvfs(path.c_str(), &mount) != 0) return nullptr;
  if ((mount.f_flag & ST_NOSUID) != 0) return nullptr;
  if (getuid() != 0 && getxattr(path.c_str(), "security.capability", nullptr, 0) > 0) {
    return "has file capabilities";
  }
  if (prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 1) return nullptr;
  if ((file.st_mode & S_ISUID) != 0 && file.st_uid != getuid()) return "is setuid";
  if ((file.st_mode & S_ISGID) != 0 && file.st_gid != getgid()) return "is setgid";
  return nullptr;
}

}  // namespace

std::string find_program(const std::string& name) {
  if (name.find('/') != std::string::npos) return name;
  const char* path = std::getenv("PATH");
  std::istringstream directories(std::string(path != nullptr ? path : "/bin:/usr/bin") + ':');
  for (std::string directory; std::getline(directories, directory, ':');) {
    std::string candidate = (directory.empty() ? "." : directory) + '/' + name;
    struct stat file = {};
    if (stat(candidate.c_str(), &file) == 0 && S_ISREG(file.st_mode) &&
        access(candidate.c_str(), X_OK) == 0) {
      return candidate;
    }
  }
  return "";
}

bool needs_preload(const std::string& program, const std::string& library) {
  std::string path = program;
  for (int depth = 0; depth < kMaxInterpreters; ++depth) {
    const std::string interpreter = Image(path).interpreter();
    if (!interpreter.empty()) path = interpreter;
  }
  const auto obstacle = [&](std::string_view cause, std::string_view fix) {
    return Error(fmt::format("{:?}{} {}, so it would not run on hugeslab. {}", path,
                             path == program ? "" : ", the script's interpreter,", cause, fix));
  };

  if (const char* privilege = gained_privilege(path)) {
    throw obstacle(fmt::format("{} and ignores the environment", privilege),
                   "Grant the privilege another way (User= or AmbientCapabilities= in its unit), "
                   "or link it with -lhugeslab and name its arena in the program.");
  }
  const Image image(path);
  if (!image.is_elf()) return true;
  if (!image.has_architecture_of(Image(library))) {
    throw obstacle("is built for another architecture",
                   "Build the program and hugeslab for the same one.");
  }
  if (image.is_dynamic() && !image.defines_malloc()) return true;
  if (image.holds_hugeslab()) return false;
  if (image.is_dynamic()) {
    throw obstacle("has a malloc of its own, which comes before any preloaded one",
                   "Rebuild it without that allocator or sanitizer.");
  }
  throw obstacle("is statically linked and ignores LD_PRELOAD",
                 "Link it dynamically or with libhugeslab.a. If it only launches the real "
                 "program, put `hugeslab run` after it.");
}

bool is_static(const std::string& path) {
  const Image image(path);
  return image.is_elf() && !image.is_dynamic();
}

bool defines_malloc(const std::string& path) {
  const Image image(path);
  return image.is_elf() && image.defines_malloc();
}

bool holds_hugeslab(const std::string& path) {
  const Image image(path);
  return image.is_elf() && image.holds_hugeslab();
}

}  // namespace hugeslab::cli
