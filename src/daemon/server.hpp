// The connections: one request and one answer each. No client can make the others wait.
#pragma once

#include <functional>
#include <list>
#include <optional>

#include "daemon/access.hpp"
#include "daemon/loop.hpp"
#include "lease/protocol.hpp"
#include "os/file.hpp"

namespace hugeslab::daemon {

struct Request {
  Peer peer;
  lease::Message message;
  Clock::time_point since;  // when it arrived
};

struct Answer {
  lease::Message message;
  os::Fd file = {};
};

class Server {
 public:
  // Returns nothing to keep the client waiting, or throws Error to refuse it.
  using Handler = std::function<std::optional<Answer>(const Request&)>;

  Server(Loop& loop, int listener, Handler handler);
  ~Server();

  // Puts the requests that wait to the handler again, oldest first.
  void retry();
  void refuse_waiting(const Error& error);

 private:
  enum class Phase { kReading, kWaiting, kWriting };

  struct Connection {
    os::Fd socket;
    Request request;
    Phase phase = Phase::kReading;
    Clock::time_point due = {};  // of the next sign of life if it waits, else of hanging up
    std::string input = {};
    std::string output = {};
    os::Fd file = {};  // goes with the first byte of the output
    Loop::Watch watch = {};
  };
  using Position = std::list<Connection>::iterator;

  void for_each_waiting(const std::function<void(Position)>& action);
  void accept();
  void make_room();
  void on_ready(Position connection);
  void read(Position connection);
  void handle(Position connection);
  void refuse(Position connection, const Error& error);
  void answer(Position connection, Answer answer);
  void write(Position connection);
  void hang_up(Position connection);
  void on_tick();

  Loop& loop_;
  int listener_;
  Handler handler_;
  Loop::Watch accepting_;
  Loop::Watch tick_;
  std::list<Connection> connections_;  // oldest first
  Clock::time_point log_window_;
  size_t refusals_ = 0;  // in that window
};

}  // namespace hugeslab::daemon
