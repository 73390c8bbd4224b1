#include "os/threads.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <charconv>
#include <csignal>
#include <cstring>
#include <string_view>

#include "os/lines.hpp"

namespace hugeslab::os {
namespace {

constexpr char kFolder[] = "/proc/self/task";

// PF_IO_WORKER and PF_USER_WORKER, in the ninth field of `stat`.
constexpr uint64_t kWorkerFlags = 0x10 | 0x4000;

uint64_t number_in(std::string_view text, int base = 10) {
  uint64_t number = 0;
  std::from_chars(text.begin(), text.end(), number, base);
  return number;
}

}  // namespace

ThreadList::ThreadList()
    : folder_(static_cast<int>(syscall(SYS_openat, AT_FDCWD, kFolder, O_DIRECTORY | O_CLOEXEC))) {}

ThreadList::~ThreadList() {
  if (folder_ >= 0) syscall(SYS_close, folder_);
}

size_t ThreadList::count() {
  struct stat folder = {};  // has two links, and one for each thread
  return syscall(SYS_newfstatat, AT_FDCWD, kFolder, &folder, 0) == 0 ? folder.st_nlink - 2 : 0;
}

void ThreadList::rewind() {
  syscall(SYS_lseek, folder_, 0L, SEEK_SET);
  filled_ = taken_ = 0;
}

int ThreadList::next() {
  for (;;) {
    if (taken_ >= filled_) {
      taken_ = 0;
      filled_ = syscall(SYS_getdents64, folder_, entries_, sizeof entries_);
      if (filled_ <= 0) return 0;
    }
    const auto* const entry = reinterpret_cast<const dirent64*>(entries_ + taken_);
    taken_ += entry->d_reclen;
    if (const uint64_t name = number_in(entry->d_name)) return static_cast<int>(name);
  }
}

template <class Visit>
bool ThreadList::read_lines(int name, const char* file, Visit visit) const {
  char path[32] = {};
  std::memcpy(std::to_chars(path, path + 16, name).ptr, file, std::strlen(file) + 1);
  return os::read_lines(folder_, path, visit);
}

std::optional<ThreadStatus> ThreadList::status(int name) const {
  using enum ThreadStatus::Kind;
  ThreadStatus status = {.id = name};
  bool read = read_lines(name, "/status", [&](std::string_view line) {
    const std::string_view last = line.substr(line.rfind('\t') + 1);
    if (line.starts_with("State:") && !last.starts_with('Z') && !last.starts_with('X')) {
      status.kind = last.starts_with('D') ? kUninterruptible : kOther;
    }
    if (line.starts_with("NSpid:")) status.id = static_cast<pid_t>(number_in(last));
    if (line.starts_with("SigPnd:")) status.pending = number_in(last, 16);
    if (line.starts_with("SigBlk:")) status.blocked = number_in(last, 16);
  });

  // Workers block all that they can. The fields follow the last ')', which ends the thread's title.
  constexpr uint64_t kUnblockable = 1 << (SIGKILL - 1) | 1 << (SIGSTOP - 1);
  if (read && status.blocked == ~kUnblockable) {
    uint64_t flags = 0;
    read = read_lines(name, "/stat", [&](std::string_view line) {
      line.remove_prefix(line.rfind(')') + 1);
      for (int field = 2; field < 9; ++field) line.remove_prefix(line.find(' ') + 1);
      flags = number_in(line);
    });
    if ((flags & kWorkerFlags) != 0) status.kind = kWorker;
  }
  if (read) return status;
  return errno == ENOENT || errno == ESRCH ? std::optional(ThreadStatus{}) : std::nullopt;
}

}  // namespace hugeslab::os
