#include "os/movable.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <string_view>

#include "os/lines.hpp"

namespace hugeslab::os {
namespace {

constexpr char kNoProc[] = "it can't read /proc/self";

std::string_view take_word(std::string_view& line) {
  const std::string_view word = line.substr(0, line.find_first_of(" \t"));
  line.remove_prefix(std::min(line.find_first_not_of(" \t", word.size()), line.size()));
  return word;
}

// A line of /proc/self/maps.
struct Mapping {
  explicit Mapping(std::string_view line) {
    const std::string_view range = take_word(line);
    const char* const dash = std::from_chars(range.begin(), range.end(), start, 16).ptr;
    std::from_chars(dash + 1, range.end(), end, 16);
    access = take_word(line);
    for (int skipped = 0; skipped < 3; ++skipped) take_word(line);
    name = line;
  }

  // As opposed to a file, or to memory that is shared with other processes.
  bool is_shared_with_kernel() const {
    const auto is_in = [&](std::string_view prefix) { return name.starts_with(prefix); };
    if (!access.ends_with('s')) return false;
    if (is_in("/dev/"))
      return !is_in("/dev/zero") && !is_in("/dev/shm/") && !is_in("/dev/hugepages");
    return is_in("/[aio]") || is_in("anon_inode:") || is_in("socket:");
  }

  uintptr_t start = 0;
  uintptr_t end = 0;
  std::string_view access;
  std::string_view name;
};

// A ring may lie in the program's own memory, and then it has no mapping to show it.
bool may_have_io_uring() {
  const long folder =
      syscall(SYS_openat, AT_FDCWD, "/proc/thread-self/fd", O_DIRECTORY | O_CLOEXEC);
  alignas(dirent64) char entries[2048];
  bool found = false;
  long bytes = 0;
  while (!found && (bytes = syscall(SYS_getdents64, folder, entries, sizeof entries)) > 0) {
    for (long at = 0; at < bytes;) {
      const auto* const entry = reinterpret_cast<const dirent64*>(entries + at);
      char target[32];
      const long length = syscall(SYS_readlinkat, folder, entry->d_name, target, sizeof target);
      found |= std::string_view(target, std::max(length, 0L)) == "anon_inode:[io_uring]";
      at += entry->d_reclen;
    }
  }
  syscall(SYS_close, folder);
  return found || bytes < 0;
}

}  // namespace

const char* outside_writer() {
  bool found = false;
  const auto note_pins = [&](std::string_view line) {
    found |= take_word(line) == "VmPin:" && take_word(line) != "0";
  };
  const auto note_rings = [&](std::string_view line) {
    found |= Mapping(line).is_shared_with_kernel();
  };
  if (!read_lines(AT_FDCWD, "/proc/thread-self/status", note_pins) ||
      !read_lines(AT_FDCWD, "/proc/thread-self/maps", note_rings)) {
    return kNoProc;
  }
  return found || may_have_io_uring()
             ? "it uses io_uring, AIO or a device, which may be writing to its heap"
             : nullptr;
}

// Any mprotect, mlock or lasting advice on a part of a mapping splits it.
const char* unlike_pages(std::span<char> range) {
  const auto start = reinterpret_cast<uintptr_t>(range.data());
  bool whole = false;
  const auto note_whole = [&](std::string_view line) {
    const Mapping mapping(line);
    whole |=
        mapping.start <= start && start + range.size() <= mapping.end && mapping.access == "rw-p";
  };
  if (!read_lines(AT_FDCWD, "/proc/thread-self/maps", note_whole)) return kNoProc;
  return whole ? nullptr : "it has used mprotect, madvise or mlock on some pages of its heap";
}

}  // namespace hugeslab::os
