#include "daemon/server.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <map>

#include "daemon/log.hpp"

namespace hugeslab::daemon {
namespace {

using namespace std::chrono_literals;

constexpr size_t kMaxConnections = 512;
constexpr auto kTransferTime = 5s;  // to send a request, and again to read the answer
constexpr auto kSignOfLife = 1s;
constexpr auto kTick = 50ms;
constexpr auto kLogWindow = 10s;
constexpr size_t kRefusalsLogged = 20;  // per window

// Reading or closing a connection drops any descriptors that the client attached, and the last
// close of a socket with SO_LINGER sleeps for as long as its owner chose.
constexpr auto kCloseTime = 1ms;

ssize_t send_with(const os::Fd& socket, std::string& text, const os::Fd& file) {
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {};
  iovec part = {text.data(), text.size()};
  msghdr header = {};
  header.msg_iov = &part;
  header.msg_iovlen = 1;
  if (const int fd = file.get(); fd >= 0) {
    header.msg_control = control;
    header.msg_controllen = sizeof control;
    cmsghdr* rights = CMSG_FIRSTHDR(&header);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    rights->cmsg_len = CMSG_LEN(sizeof fd);
    std::memcpy(CMSG_DATA(rights), &fd, sizeof fd);
  }
  return sendmsg(socket.get(), &header, MSG_NOSIGNAL);
}

// Nothing while it is incomplete. Throws Error if it can't become a request that we understand.
std::optional<lease::Message> parse_request(std::string& input) {
  std::optional<lease::Message> request = lease::decode(input);
  if (!request && input.size() >= lease::kMaxRequestBytes) {
    throw Error(fmt::format("the request is over its limit of {} bytes.", lease::kMaxRequestBytes),
                EMSGSIZE);
  }
  if (request && request->version != lease::kProtocolVersion) {
    throw Error(fmt::format("this program speaks protocol version {}, and hugeslabd {} speaks "
                            "version {}. Upgrade the daemon and restart it.",
                            request->version, HUGESLAB_VERSION, lease::kProtocolVersion),
                EPROTONOSUPPORT);
  }
  return request;
}

}  // namespace

Server::Server(Loop& loop, int listener, Handler handler)
    : loop_(loop),
      listener_(listener),
      handler_(std::move(handler)),
      accepting_(loop.on_readable(listener, [this] { accept(); })),
      tick_(loop.timer([this] { on_tick(); })) {}

Server::~Server() {
  while (!connections_.empty()) hang_up(connections_.begin());
}

// The action may hang up.
void Server::for_each_waiting(const std::function<void(Position)>& action) {
  for (auto next = connections_.begin(); next != connections_.end();) {
    if (const Position connection = next++; connection->phase == Phase::kWaiting) {
      action(connection);
    }
  }
}

void Server::retry() {
  for_each_waiting([this](Position connection) { handle(connection); });
}

void Server::refuse_waiting(const Error& error) {
  for_each_waiting([&](Position connection) { refuse(connection, error); });
}

// One at a time, so that a flood of connections takes turns with everything else.
void Server::accept() {
  tick_->ring_within(kTick);
  os::Fd socket(accept4(listener_, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  if (!socket && errno == EAGAIN) return;
  if (!socket && connections_.empty()) return accepting_->watch_for(0);  // until the next tick
  if (!socket || connections_.size() >= kMaxConnections) make_room();
  if (!socket) return;

  const auto connection = connections_.insert(connections_.end(), {std::move(socket), {}});
  connection->due = Clock::now() + kTransferTime;
  try {
    const int fd = connection->socket.get();
    connection->request.peer = Peer::of(fd);
    connection->watch = loop_.on_readable(fd, [this, connection] { on_ready(connection); });
  } catch (const Error&) {
    return hang_up(connection);  // the client tries again
  }
  read(connection);
}

// The user with the most connections loses one: the oldest that is not waiting for us, if any.
void Server::make_room() {
  std::map<uid_t, size_t> counts;
  for (const Connection& connection : connections_) ++counts[connection.request.peer.uid];
  hang_up(std::ranges::max_element(connections_, {}, [&](const Connection& connection) {
    return std::pair(counts[connection.request.peer.uid], connection.phase != Phase::kWaiting);
  }));
}

void Server::on_ready(Position connection) {
  switch (connection->phase) {
    case Phase::kReading:
      return read(connection);
    case Phase::kWaiting:
      return hang_up(connection);  // the one event left is that the client is gone
    case Phase::kWriting:
      return write(connection);
  }
}

void Server::read(Position connection) {
  char text[lease::kMaxRequestBytes];
  {
    const TimeLimit limit(kCloseTime);
    const ssize_t got =
        recv(connection->socket.get(), text, sizeof text - connection->input.size(), 0);
    if (got < 0 && errno == EAGAIN) return;
    if (got <= 0) return hang_up(connection);
    connection->input.append(text, got);
  }
  try {
    std::optional<lease::Message> message = parse_request(connection->input);
    if (!message) return;
    connection->request.message = std::move(*message);
  } catch (const Error& error) {
    return refuse(connection, error);
  }
  connection->request.since = Clock::now();
  connection->due = connection->request.since + kSignOfLife;
  connection->phase = Phase::kWaiting;
  connection->watch->watch_for(0);
  handle(connection);
}

void Server::handle(Position connection) {
  std::optional<Answer> reply;
  try {
    reply = handler_(connection->request);
  } catch (const Error& error) {
    return refuse(connection, error);
  }
  if (reply) answer(connection, std::move(*reply));
}

void Server::refuse(Position connection, const Error& error) {
  if (const auto now = Clock::now(); now > log_window_ + kLogWindow) {
    log_window_ = now;
    refusals_ = 0;
  }
  const Peer& peer = connection->request.peer;
  if (++refusals_ <= kRefusalsLogged) {
    log(LOG_WARNING, "refused pid {} (uid {}): {}", peer.pid, peer.uid, error.what());
  }
  if (refusals_ == kRefusalsLogged) {
    log(LOG_WARNING, "further refusals go unlogged for up to {} s", kLogWindow.count());
  }
  answer(connection, {lease::refusal(error)});
}

void Server::answer(Position connection, Answer answer) {
  connection->output = lease::encode(answer.message);
  connection->file = std::move(answer.file);
  connection->due = Clock::now() + kTransferTime;
  connection->phase = Phase::kWriting;
  write(connection);
}

void Server::write(Position connection) {
  const ssize_t sent = send_with(connection->socket, connection->output, connection->file);
  if (sent < 0 && errno != EAGAIN) return hang_up(connection);
  if (sent > 0) {
    connection->file = {};
    connection->output.erase(0, sent);
  }
  if (connection->output.empty()) return hang_up(connection);
  connection->watch->watch_for(EPOLLOUT);
}

void Server::hang_up(Position connection) {
  const TimeLimit limit(kCloseTime);
  connections_.erase(connection);
}

void Server::on_tick() {
  accepting_->watch_for(EPOLLIN);
  retry();
  const auto now = Clock::now();
  for (auto next = connections_.begin(); next != connections_.end();) {
    const Position connection = next++;
    if (now < connection->due) continue;
    std::string sign = lease::encode({"wait"});
    if (connection->phase == Phase::kWaiting &&
        send_with(connection->socket, sign, {}) == std::ssize(sign)) {
      connection->due = now + kSignOfLife;
    } else {
      hang_up(connection);
    }
  }
  if (!connections_.empty()) tick_->ring_within(kTick);
}

}  // namespace hugeslab::daemon
