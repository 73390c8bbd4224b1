#include "lease/members.hpp"

#include <fcntl.h>

namespace hugeslab::lease {
namespace {

// The locks of one number all start at its first byte. A lock's length tells who has it, since the
// kernel reports no pid for this kind.
constexpr off_t kSpan = off_t{1} << 32;
constexpr off_t kBorrowed = kSpan / 2;

struct flock range(short type, unsigned number, off_t length) {
  struct flock lock = {};
  lock.l_type = type;
  lock.l_start = number * kSpan;
  lock.l_len = length;
  return lock;
}

bool set(const os::Fd& description, struct flock lock) {
  return fcntl(description.get(), F_OFD_SETLK, &lock) == 0;
}

}  // namespace

bool become_member(const os::Fd& description, unsigned number) {
  return set(description, range(F_WRLCK, number, getpid()));
}

bool borrow_member(const os::Fd& description, unsigned number) {
  return set(description, range(F_WRLCK, number, kBorrowed));
}

void return_member(const os::Fd& description, unsigned number) {
  set(description, range(F_UNLCK, number, kBorrowed));
}

std::vector<pid_t> list_members(const os::Fd& file) {
  std::vector<pid_t> pids;
  for (unsigned number = 0; number < kMaxMembers; ++number) {
    struct flock lock = range(F_WRLCK, number, 1);
    if (fcntl(file.get(), F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK &&
        lock.l_len < kBorrowed) {
      pids.push_back(static_cast<pid_t>(lock.l_len));
    }
  }
  return pids;
}

}  // namespace hugeslab::lease
