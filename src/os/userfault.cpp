#include "os/userfault.hpp"

#include <fcntl.h>
#include <linux/capability.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <cstring>

#include "os/file.hpp"
#include "os/own_call.hpp"

namespace hugeslab::os {
namespace {

constexpr char kDevice[] = "/dev/userfaultfd";

uffdio_range range_of(std::span<char> range) {
  return {reinterpret_cast<uintptr_t>(range.data()), range.size()};
}

// A message of one byte, with room for one descriptor.
struct Envelope {
  char byte = 0;
  iovec data = {&byte, 1};
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {};
  msghdr message = {nullptr, 0, &data, 1, control, sizeof control, 0};
};

}  // namespace

bool Userfault::is_permitted() {
  const auto everyone = read_file("/proc/sys/vm/unprivileged_userfaultfd");
  if (everyone == "1\n" || Fd(::open(kDevice, O_RDWR | O_CLOEXEC))) return true;
  const std::string status = read_file("/proc/self/status").value_or("");
  const size_t at = status.find("\nCapEff:");
  if (at == std::string::npos) return true;  // without /proc there is no telling
  const uint64_t capabilities = std::strtoull(&status[at + sizeof "\nCapEff:"], nullptr, 16);
  // A capability counts only in the first user namespace, which maps every id.
  const auto ids = read_file("/proc/self/uid_map");
  return (capabilities >> CAP_SYS_PTRACE & 1) != 0 && (!ids || ids->ends_with(" 4294967295\n"));
}

// Not UFFD_USER_MODE_ONLY, which needs no privilege: a read() into the heap would fail with EFAULT.
bool Userfault::open(int device) {
  constexpr int kFlags = O_CLOEXEC | O_NONBLOCK;
  if (device >= 0) fd_ = ioctl(device, USERFAULTFD_IOC_NEW, kFlags);
  if (fd_ < 0) fd_ = static_cast<int>(syscall(SYS_userfaultfd, kFlags));
  if (fd_ < 0) {
    const Fd own(::open(kDevice, O_RDWR | O_CLOEXEC));
    if (own) fd_ = ioctl(own.get(), USERFAULTFD_IOC_NEW, kFlags);
  }
  uffdio_api api = {.api = UFFD_API, .features = UFFD_FEATURE_MINOR_HUGETLBFS, .ioctls = 0};
  if (fd_ >= 0 && syscall(SYS_ioctl, fd_, UFFDIO_API, &api) != 0) close();
  return fd_ >= 0;
}

void Userfault::close() {
  if (fd_ >= 0) syscall(SYS_close, std::exchange(fd_, -1));
}

bool Userfault::send(int socket) const {
  Envelope envelope;
  cmsghdr* const header = CMSG_FIRSTHDR(&envelope.message);
  header->cmsg_len = CMSG_LEN(sizeof fd_);
  header->cmsg_level = SOL_SOCKET;
  header->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(header), &fd_, sizeof fd_);
  return syscall(SYS_sendmsg, socket, &envelope.message, 0) == 1;
}

void Userfault::receive(int socket) {
  Envelope envelope;
  if (syscall(SYS_recvmsg, socket, &envelope.message, MSG_CMSG_CLOEXEC) != 1) return;
  if (const cmsghdr* header = CMSG_FIRSTHDR(&envelope.message)) {
    std::memcpy(&fd_, CMSG_DATA(header), sizeof fd_);
  }
}

bool Userfault::watch(std::span<char> range) const {
  uffdio_register request = {range_of(range), UFFDIO_REGISTER_MODE_MINOR, 0};
  return syscall(SYS_ioctl, fd_, UFFDIO_REGISTER, &request) == 0;
}

void Userfault::unwatch(std::span<char> range) const {
  uffdio_range request = range_of(range);
  syscall(SYS_ioctl, fd_, UFFDIO_UNREGISTER, &request);
  syscall(SYS_ioctl, fd_, UFFDIO_WAKE, &request);  // unregistering wakes only for missing pages
}

bool Userfault::withhold(std::span<char> range) {
  return own_call(SYS_madvise, range.data(), range.size(), MADV_DONTNEED) == 0;
}

// Fails once the process has exited or called exec, and then nobody is waiting.
void Userfault::hand_back(std::span<char> range) const {
  uffdio_continue request = {range_of(range), 0, 0};
  syscall(SYS_ioctl, fd_, UFFDIO_CONTINUE, &request);
}

uintptr_t Userfault::next_fault() const {
  uffd_msg message = {};
  const bool got = syscall(SYS_read, fd_, &message, sizeof message) == sizeof message;
  return got ? message.arg.pagefault.address : 0;
}

}  // namespace hugeslab::os
