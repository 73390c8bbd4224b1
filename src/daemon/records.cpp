#include "daemon/records.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <filesystem>

#include "daemon/log.hpp"
#include "daemon/loop.hpp"
#include "os/error.hpp"

namespace hugeslab::daemon {
namespace {

std::string directory_of(const std::string& socket_path) { return socket_path + ".state"; }

}  // namespace

bool Records::exist(const std::string& socket_path) {
  return std::filesystem::exists(directory_of(socket_path));
}

Records::Records(const std::string& socket_path)
    : dir_(directory_of(socket_path) + "/"),
      boot_(os::read_file("/proc/sys/kernel/random/boot_id", 36).value_or("")) {
  const std::filesystem::path dir = directory_of(socket_path);
  std::error_code error;
  std::filesystem::create_directories(dir.parent_path(), error);
  if (error || (mkdir(dir.c_str(), 0700) != 0 && errno != EEXIST)) {
    const int code = error ? error.value() : errno;
    throw Error(fmt::format("can't create {}: {}. Set `socket` to a path in a directory that the "
                            "daemon may write to.",
                            dir.c_str(), std::strerror(code)),
                code);
  }

  lock_ = os::Fd(open(dir.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  struct stat status = {};
  if (fstat(lock_.get(), &status) != 0 || status.st_uid != geteuid() || (status.st_mode & 022)) {
    throw Error(fmt::format("{} is not a directory that only the daemon's user can write to. "
                            "Run as its owner, or set `socket` to another path.",
                            dir.c_str()),
                EPERM);
  }

  const TimeLimit limit(std::chrono::seconds(1));  // a daemon that was just killed is still dying
  if (flock(lock_.get(), LOCK_EX) != 0) {
    throw Error(fmt::format("another hugeslabd is already running on {}. Stop it, or set `socket` "
                            "to another path.",
                            socket_path),
                EADDRINUSE);
  }
}

// No fsync: a record describes the running kernel, and means nothing after a crash of that.
void Records::save(const std::string& name, lease::Message record) const {
  record.fields.insert(record.fields.begin(), {"boot", boot_});
  const std::string path = dir_ + name;
  const std::string draft = path + ".new";
  if (!os::Fd(creat(draft.c_str(), 0600)) || !os::write_file(draft, lease::encode(record)) ||
      rename(draft.c_str(), path.c_str()) != 0) {
    const int code = errno;
    throw Error(fmt::format("can't write {}: {}. Make room there.", path, std::strerror(code)),
                code);
  }
}

lease::Message Records::load(const std::string& name) const {
  std::string text = os::read_file(dir_ + name, GiB).value_or("");
  try {
    auto record = lease::decode(text);
    if (record && (*record)["boot"] == boot_) return std::move(*record);
  } catch (const Error&) {
    log(LOG_WARNING, "ignoring {}{}, which is damaged", dir_, name);
  }
  return {};
}

}  // namespace hugeslab::daemon
