#include "fork/grant.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include "lease/client.hpp"

namespace hugeslab::fork {
namespace {

// Out of the way of programs that count on getting the lowest numbers.
constexpr int kHighDescriptor = 512;

// A fork may be waiting.
constexpr std::chrono::seconds kPatience(5);

// Changed at start-up, or by the turn's holder.
int device = -1;
dev_t device_number;

bool is_reserved(const process::Arena& arena) {
  return arena.choice->settings.backing == config::Backing::kReserved;
}

}  // namespace

int granted_device() {
  struct stat file = {};
  const bool is_kept = device >= 0 && fstat(device, &file) == 0 && S_ISCHR(file.st_mode) &&
                       file.st_rdev == device_number;
  if (!is_kept) device = -1;
  return device;
}

void renew_grant(const process::Arena& arena) {
  const process::Choice& choice = *arena.choice;
  if (!choice.settings.grant_userfaultfd || !is_reserved(arena) || granted_device() >= 0) return;
  const os::Fd received =
      lease::acquire_userfaultfd(choice.socket, choice.settings.name, kPatience);
  struct stat file = {};
  fstat(received.get(), &file);
  device_number = file.st_rdev;
  device = fcntl(received.get(), F_DUPFD_CLOEXEC, kHighDescriptor);
  if (device < 0) device = fcntl(received.get(), F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  if (device < 0) throw_errno("can't keep the descriptor of /dev/userfaultfd (raise ulimit -n)");
}

void drop_grant() {
  if (granted_device() >= 0) close(std::exchange(device, -1));
}

const char* lack_of_userfaultfd(const process::Arena& arena) {
  return is_reserved(arena) && !arena.choice->settings.grant_userfaultfd
             ? "it may not use userfaultfd. Set grant_userfaultfd = true, or remove threaded_fork."
             : "it may not use userfaultfd. Give it access to /dev/userfaultfd, or set "
               "threaded_fork = \"copy\".";
}

}  // namespace hugeslab::fork
