#include "lease/client.hpp"

#include <poll.h>
#include <sys/socket.h>

#include <cstring>

#include "os/clock.hpp"
#include "os/error.hpp"

namespace hugeslab::lease {
namespace {

using std::chrono::milliseconds;

// A daemon that dies before it answers may soon be back. Meanwhile systemd flushes its socket
// several times, each time until no caller is left, so the pause doubles.
constexpr int kAttempts = 9;
constexpr int64_t kFirstPauseNs = 5'000'000;

struct Answer {
  Message message;
  os::Fd file;
};

// The packaged unit can listen nowhere else. Any other daemon is started by hand.
bool is_systemds(const std::string& socket) {
  return socket.starts_with("/run/hugeslab/") && access("/run/systemd/system", F_OK) == 0;
}

std::string see_its_log(const std::string& socket) {
  return is_systemds(socket) ? "See its log: journalctl -u hugeslabd."
                             : "See its log, on its standard error.";
}

// One connection, for one request.
class Call {
 public:
  Call(const std::string& path, milliseconds patience)
      : path_(path), patience_(patience), socket_(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
    if (!socket_) throw_errno("can't make a socket to reach hugeslabd at " + path_);
    connect_to(socket_address(path));
  }

  // Nothing if the daemon hung up first.
  std::optional<Answer> ask(const Message& request) {
    // A daemon that turns us away unread has left its reason, so a failure here is not the end.
    const std::string text = encode(request);
    send(socket_.get(), text.data(), text.size(), MSG_NOSIGNAL);
    while (receive()) {
      while (std::optional<Message> message = decode(input_)) {
        if (message->verb != "wait") return Answer{std::move(*message), std::move(file_)};
      }
    }
    return std::nullopt;
  }

 private:
  // Sleeping in connect keeps our place in the queue, should others flood the backlog.
  void connect_to(const sockaddr_un& address) {
    const auto* generic = reinterpret_cast<const sockaddr*>(&address);
    restart_clock();
    do {
      const int left = time_left();
      const timeval timeout = {left / 1000, left % 1000 * 1000L};
      setsockopt(socket_.get(), SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
      if (connect(socket_.get(), generic, sizeof address) == 0) return;
    } while (errno == EAGAIN || errno == EINTR);

    const int code = errno;
    std::string fix = "Give this process access to the socket and its directory.";
    if (code == ENOENT || code == ECONNREFUSED) {
      fix = std::string("Start the daemon (") +
            (is_systemds(path_) ? "systemctl start hugeslabd" : "hugeslabd --config FILE") +
            "), or correct `socket`.";
    }
    throw Error("can't reach hugeslabd at " + path_ + ": " + std::strerror(code) + ". " + fix,
                code);
  }

  // False at the end of the stream.
  bool receive() {
    restart_clock();
    pollfd readable = {.fd = socket_.get(), .events = POLLIN, .revents = 0};
    while (poll(&readable, 1, time_left()) <= 0) continue;

    char text[4096];
    alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))];
    iovec part = {text, sizeof text};
    msghdr header = {};
    header.msg_iov = &part;
    header.msg_iovlen = 1;
    header.msg_control = control;
    header.msg_controllen = CMSG_LEN(sizeof(int));  // the padding would admit a second descriptor
    const ssize_t got = recvmsg(socket_.get(), &header, MSG_CMSG_CLOEXEC);
    if (got <= 0) return false;

    if (const cmsghdr* rights = CMSG_FIRSTHDR(&header); rights && rights->cmsg_type == SCM_RIGHTS) {
      int fd = -1;
      std::memcpy(&fd, CMSG_DATA(rights), sizeof fd);
      file_ = os::Fd(fd);
    }
    input_.append(text, got);
    return true;
  }

  // A deadline rather than a timeout, which every signal would start anew.
  void restart_clock() { deadline_ = std::chrono::steady_clock::now() + patience_; }

  int time_left() const {
    const auto left = std::chrono::ceil<milliseconds>(deadline_ - std::chrono::steady_clock::now());
    if (left.count() > 0) return static_cast<int>(left.count());
    throw Error("hugeslabd at " + path_ + " did not answer for " +
                    std::to_string(patience_.count()) + " ms, so it is stuck or failed to start. " +
                    see_its_log(path_),
                ETIMEDOUT);
  }

  std::string path_;
  milliseconds patience_;
  std::chrono::steady_clock::time_point deadline_;
  os::Fd socket_;
  std::string input_;
  os::Fd file_;
};

Answer ask(const std::string& socket, const Message& request, std::string_view expected,
           milliseconds patience) {
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    if (attempt != 0) os::nap(kFirstPauseNs << (attempt - 1));
    std::optional<Answer> answer = Call(socket, patience).ask(request);
    if (!answer) continue;
    const Message& message = answer->message;
    if (message.verb == "refused") throw read_refusal(message);  // the same in every version
    if (message.version == kProtocolVersion && message.verb == expected) return std::move(*answer);
    throw Error("hugeslabd at " + socket + " answered \"" + message.verb +
                    "\" in protocol version " + std::to_string(message.version) +
                    ", and this program speaks version " + std::to_string(kProtocolVersion) +
                    ". Install the daemon and the library of one release.",
                EPROTO);
  }
  throw Error(
      "hugeslabd at " + socket + " keeps hanging up without an answer. " + see_its_log(socket),
      ECONNRESET);
}

os::Fd take_file(Answer& answer, const std::string& what) {
  if (answer.file) return std::move(answer.file);
  throw Error("the descriptor of " + what +
                  " did not arrive. Raise this process's limit on open files (ulimit -n).",
              EMFILE);
}

}  // namespace

Instance acquire(const std::string& socket, const Wish& wish, milliseconds patience) {
  Answer answer = ask(socket, request(wish), "granted", patience);
  os::Fd file = take_file(answer, "arena \"" + wish.arena + '"');
  Grant grant = read_grant(answer.message);
  // A daemon may not know the key.
  if (!wish.at_least.empty() && !grant.plan.covers(wish.at_least)) throw misfit(wish.arena);
  return {.file = std::move(file), .plan = std::move(grant.plan), .resumed = grant.resumed};
}

void renew(const std::string& socket, const Renewal& renewal) {
  ask(socket, renew_request(renewal), "renewed", kPatience);
}

Instance share(const std::string& socket, const ShareWish& wish, milliseconds patience) {
  Answer answer = ask(socket, share_request(wish), "granted", patience);
  os::Fd file = take_file(answer, "arena \"" + wish.arena + '"');
  Grant grant = read_grant(answer.message);
  return {.file = std::move(file), .plan = std::move(grant.plan), .address = grant.address};
}

os::Fd acquire_userfaultfd(const std::string& socket, const std::string& arena,
                           milliseconds patience) {
  Answer answer = ask(socket, {"userfaultfd", {{"arena", arena}}}, "device", patience);
  return take_file(answer, "/dev/userfaultfd");
}

Status query(const std::string& socket, milliseconds patience) {
  return read_report(ask(socket, {"status"}, "report", patience).message);
}

void reload(const std::string& socket) { ask(socket, {"reload"}, "reloaded", kPatience); }

std::string reload_command(const std::string& config_path) {
  return "hugeslabd --reload" +
         (config_path == config::kDefaultPath ? "" : " --config " + os::shell_word(config_path));
}

}  // namespace hugeslab::lease
