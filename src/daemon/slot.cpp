#include "daemon/slot.hpp"

#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

namespace hugeslab::daemon {

std::string Slot::holder() const {
  if (facts.sharing) return "all who share it";
  return fmt::format("pid {} (user {})", facts.pid, facts.user);
}

os::Fd Slot::open_for_client() const {
  os::Fd copy = os::reopen(file.get());
  if (!copy || flock(copy.get(), LOCK_SH | LOCK_NB) != 0) {
    throw_errno(fmt::format("hugeslabd can't reopen arena \"{}\" through /proc", arena));
  }
  return copy;
}

bool Slot::is_mapped() const {
  if (renewal && !renewal->done()) return true;
  if (!file) return is_locked(facts);
  return flock(file.get(), LOCK_EX | LOCK_NB) != 0 || flock(file.get(), LOCK_UN) != 0;
}

// All files with one size of page are on one device.
dev_t device_of(const lease::InstanceStatus& facts) {
  config::Arena like;
  like.page_size = facts.plan.page_size;
  struct stat status = {};
  fstat(lease::create_file(like).get(), &status);
  return status.st_dev;
}

// The list is not read in one step, and can skip a line when an earlier lock goes meanwhile.
bool is_locked(const lease::InstanceStatus& facts) {
  constexpr int kReadings = 4;
  const dev_t device = device_of(facts);
  const auto file = fmt::format(" {:02x}:{:02x}:{} ", major(device), minor(device), facts.inode);
  for (int reading = 0; reading < kReadings; ++reading) {
    if (os::read_file("/proc/locks", GiB).value_or("").find(file) != std::string::npos) return true;
  }
  return false;
}

}  // namespace hugeslab::daemon
