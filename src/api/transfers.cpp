// libc's reads and writes: see resume.hpp. The kernel repeats these after a hold, except on a
// socket that has a time-out, and once it has moved some of the bytes.
#undef _FORTIFY_SOURCE  // it defines some of them inline

#include <poll.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include <span>

#include "api/resume.hpp"

using namespace hugeslab;
using namespace hugeslab::api;

namespace {

constinit os::Next next_read("read", system_call_for<SYS_read>(read));
constinit os::Next next_readv("readv", system_call_for<SYS_readv>(readv));
constinit os::Next next_recv("recv", system_call_for<SYS_recvfrom>(recv));
constinit os::Next next_recvfrom("recvfrom", system_call_for<SYS_recvfrom>(recvfrom));
constinit os::Next next_recvmsg("recvmsg", system_call_for<SYS_recvmsg>(recvmsg));
constinit os::Next next_recvmmsg("recvmmsg", system_call_for<SYS_recvmmsg>(recvmmsg));
constinit os::Next next_accept("accept", system_call_for<SYS_accept4>(accept));
constinit os::Next next_accept4("accept4", system_call_for<SYS_accept4>(accept4));
constinit os::Next next_connect("connect", system_call_for<SYS_connect>(connect));
constinit os::Next next_write("write", system_call_for<SYS_write>(write));
constinit os::Next next_writev("writev", system_call_for<SYS_writev>(writev));
constinit os::Next next_send("send", system_call_for<SYS_sendto>(send));
constinit os::Next next_sendto("sendto", system_call_for<SYS_sendto>(sendto));
constinit os::Next next_sendmsg("sendmsg", system_call_for<SYS_sendmsg>(sendmsg));
constinit os::Next next_sendmmsg("sendmmsg", system_call_for<SYS_sendmmsg>(sendmmsg));

[[gnu::constructor]] void look_up_early() {
  os::look_up(next_read, next_readv, next_recv, next_recvfrom, next_recvmsg, next_recvmmsg,
              next_accept, next_accept4, next_connect, next_write, next_writev, next_send,
              next_sendto, next_sendmsg, next_sendmmsg);
}

template <class Value>
Value option_of(int socket, int name) {
  const int saved_errno = errno;
  Value value = {};
  socklen_t size = sizeof value;
  getsockopt(socket, SOL_SOCKET, name, &value, &size);
  errno = saved_errno;
  return value;
}

// One call on a descriptor, which may take several of libc's.
class Transfer {
 public:
  Transfer(int fd, short event) : fd_(fd), event_(event) {}

  template <class Call>
  auto make(Call call) {
    for (const int saved_errno = errno;; errno = saved_errno) {
      threads::take_interruption();
      const auto result = call();
      const threads::Interruption interruption = threads::take_interruption();
      cut_short_ = result > 0 && result == interruption.result;
      if (!interruption.ended || result != -1 || errno != EINTR) [[likely]]
        return result;
      repeated_ = true;
      const int ready = wait_until_ready();
      if (ready == 0) errno = EAGAIN;
      if (ready <= 0) return result;
    }
  }

  bool was_repeated() const { return repeated_; }

  // Whether a hold may be why the latest count was no higher.
  bool was_cut_short() const { return cut_short_; }

  // Moves the rest of the buffers, after the first `done` bytes.
  template <class Move>
  ssize_t finish(ssize_t done, std::span<const iovec> buffers, Move move) {
    size_t skip = done;
    for (const auto& [start, size] : buffers) {
      for (; skip < size;) {
        const ssize_t more =
            make([&] { return move(static_cast<char*>(start) + skip, size - skip); });
        if (more <= 0) return done;
        done += more;
        skip += more;
        if (skip < size && !cut_short_) return done;
      }
      skip -= size;
    }
    return done;
  }

 private:
  // A repeat would get the socket's whole time-out again.
  int wait_until_ready() {
    const auto time = option_of<timeval>(fd_, event_ == POLLIN ? SO_RCVTIMEO : SO_SNDTIMEO);
    if (time.tv_sec == 0 && time.tv_usec == 0) return 1;
    timespec tick = {};
    clock_getres(CLOCK_MONOTONIC_COARSE, &tick);
    const timespec left = watch_.left_of(timespec{time.tv_sec, time.tv_usec * 1000 + tick.tv_nsec});
    // A repeat that has blocked although the socket was ready gets no third turn.
    if (std::exchange(overdue_, left.tv_sec == 0 && left.tv_nsec == 0)) return 0;
    pollfd polled = {.fd = fd_, .events = event_, .revents = 0};
    return ppoll(&polled, 1, &left, nullptr);
  }

  const int fd_;
  const short event_;
  const Stopwatch watch_{CLOCK_MONOTONIC_COARSE};  // a few nanoseconds for every call
  bool cut_short_ = false;
  bool repeated_ = false;
  bool overdue_ = false;
};

// `buffers` gives those of the call, and is asked only after it has worked.
template <class Call, class Buffers, class Move>
ssize_t receive(int fd, int flags, Call call, Buffers buffers, Move move_rest) {
  Transfer transfer(fd, POLLIN);
  const ssize_t done = transfer.make(call);
  if (!transfer.was_cut_short() || (flags & (MSG_WAITALL | MSG_PEEK)) != MSG_WAITALL ||
      option_of<int>(fd, SO_TYPE) != SOCK_STREAM) {
    return done;
  }
  return transfer.finish(done, buffers(), move_rest);
}

auto by_recv(int fd, int flags) {
  return [=](void* rest, size_t size) { return next_recv.get()(fd, rest, size, flags); };
}

// The program counts its calls with MSG_ZEROCOPY, so there must be no more of them.
template <class Call, class Buffers>
ssize_t transmit(int fd, int flags, Call call, Buffers buffers) {
  Transfer transfer(fd, POLLOUT);
  const ssize_t done = transfer.make(call);
  if (!transfer.was_cut_short() || (flags & MSG_ZEROCOPY) != 0) return done;
  return transfer.finish(done, buffers(), [&](void* rest, size_t size) {
    return flags == 0 ? next_write.get()(fd, rest, size)
                      : next_send.get()(fd, rest, size, flags & ~MSG_FASTOPEN);
  });
}

auto one(const void* buffer, size_t size) {
  return [=] { return std::array{iovec{const_cast<void*>(buffer), size}}; };
}

auto those_of(const msghdr* message) {
  return [=] { return std::span(message->msg_iov, message->msg_iovlen); };
}

}  // namespace

HUGESLAB_WRAPPER ssize_t read(int fd, void* buffer, size_t size) {
  return Transfer(fd, POLLIN).make([&] { return next_read.get()(fd, buffer, size); });
}

HUGESLAB_WRAPPER ssize_t readv(int fd, const iovec* buffers, int count) {
  return Transfer(fd, POLLIN).make([&] { return next_readv.get()(fd, buffers, count); });
}

HUGESLAB_WRAPPER ssize_t recv(int fd, void* buffer, size_t size, int flags) {
  const auto call = [&] { return next_recv.get()(fd, buffer, size, flags); };
  return receive(fd, flags, call, one(buffer, size), by_recv(fd, flags));
}

HUGESLAB_WRAPPER ssize_t recvfrom(int fd, void* buffer, size_t size, int flags, sockaddr* from,
                                  socklen_t* from_size) {
  const auto call = [&] { return next_recvfrom.get()(fd, buffer, size, flags, from, from_size); };
  return receive(fd, flags, call, one(buffer, size), by_recv(fd, flags));
}

HUGESLAB_WRAPPER ssize_t recvmsg(int fd, msghdr* message, int flags) {
  const size_t control_room = (flags & MSG_WAITALL) != 0 ? message->msg_controllen : 0;
  const auto call = [&] { return next_recvmsg.get()(fd, message, flags); };
  // Like the kernel, it stops once descriptors have come.
  return receive(fd, flags, call, those_of(message), [&](void* rest, size_t size) -> ssize_t {
    if (message->msg_controllen != 0) return 0;
    iovec buffer = {rest, size};
    msghdr more = {nullptr, 0, &buffer, 1, message->msg_control, control_room, 0};
    const ssize_t moved = next_recvmsg.get()(fd, &more, flags);
    if (moved > 0) message->msg_controllen = more.msg_controllen;
    if (moved > 0) message->msg_flags |= more.msg_flags;
    return moved;
  });
}

HUGESLAB_WRAPPER int recvmmsg(int fd, mmsghdr* messages, unsigned count, int flags,
                              timespec* time) {
  Transfer transfer(fd, POLLIN);
  for (int done = 0;;) {
    const int more = transfer.make(
        [&] { return next_recvmmsg.get()(fd, messages + done, count - done, flags, time); });
    if (more < 0) return done > 0 ? done : more;
    done += more;
    // The kernel keeps the reason for a short count as the socket's next error.
    constexpr int kRestart = 512;  // ERESTARTSYS
    const bool may_wait = (flags & (MSG_WAITFORONE | MSG_DONTWAIT)) == 0;
    if (!transfer.was_cut_short() || !may_wait || done == static_cast<int>(count)) return done;
    if (const int why = option_of<int>(fd, SO_ERROR); why != EINTR && why != kRestart) return done;
  }
}

HUGESLAB_WRAPPER ssize_t __read_chk(int fd, void* buffer, size_t size, size_t room) {
  if (size > room) __chk_fail();
  return read(fd, buffer, size);
}

HUGESLAB_WRAPPER ssize_t __recv_chk(int fd, void* buffer, size_t size, size_t room, int flags) {
  if (size > room) __chk_fail();
  return recv(fd, buffer, size, flags);
}

HUGESLAB_WRAPPER ssize_t __recvfrom_chk(int fd, void* buffer, size_t size, size_t room, int flags,
                                        sockaddr* from, socklen_t* from_size) {
  if (size > room) __chk_fail();
  return recvfrom(fd, buffer, size, flags, from, from_size);
}

HUGESLAB_WRAPPER int accept(int fd, sockaddr* from, socklen_t* from_size) {
  return Transfer(fd, POLLIN).make([&] { return next_accept.get()(fd, from, from_size); });
}

HUGESLAB_WRAPPER int accept4(int fd, sockaddr* from, socklen_t* from_size, int flags) {
  return Transfer(fd, POLLIN).make([&] { return next_accept4.get()(fd, from, from_size, flags); });
}

// A repeat waits for the connection that the first call began.
HUGESLAB_WRAPPER int connect(int fd, const sockaddr* to, socklen_t to_size) {
  Transfer transfer(fd, POLLOUT);
  const int result = transfer.make([&] { return next_connect.get()(fd, to, to_size); });
  const bool late =
      result != 0 && (errno == EALREADY || errno == EAGAIN) && transfer.was_repeated();
  if (late && option_of<int>(fd, SO_DOMAIN) != AF_UNIX) errno = EINPROGRESS;
  return result;
}

HUGESLAB_WRAPPER ssize_t write(int fd, const void* buffer, size_t size) {
  const auto call = [&] { return next_write.get()(fd, buffer, size); };
  return transmit(fd, 0, call, one(buffer, size));
}

HUGESLAB_WRAPPER ssize_t writev(int fd, const iovec* buffers, int count) {
  const auto call = [&] { return next_writev.get()(fd, buffers, count); };
  return transmit(fd, 0, call, [&] { return std::span(buffers, count); });
}

HUGESLAB_WRAPPER ssize_t send(int fd, const void* buffer, size_t size, int flags) {
  const auto call = [&] { return next_send.get()(fd, buffer, size, flags); };
  return transmit(fd, flags, call, one(buffer, size));
}

HUGESLAB_WRAPPER ssize_t sendto(int fd, const void* buffer, size_t size, int flags,
                                const sockaddr* to, socklen_t to_size) {
  const auto call = [&] { return next_sendto.get()(fd, buffer, size, flags, to, to_size); };
  return transmit(fd, flags, call, one(buffer, size));
}

HUGESLAB_WRAPPER ssize_t sendmsg(int fd, const msghdr* message, int flags) {
  const auto call = [&] { return next_sendmsg.get()(fd, message, flags); };
  return transmit(fd, flags, call, those_of(message));
}

HUGESLAB_WRAPPER int sendmmsg(int fd, mmsghdr* messages, unsigned count, int flags) {
  return Transfer(fd, POLLOUT).make([&] {
    return next_sendmmsg.get()(fd, messages, count, flags);
  });
}
