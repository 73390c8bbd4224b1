// sd-event, with C++ callbacks and lifetimes.
#pragma once

#include <systemd/sd-event.h>

#include <chrono>
#include <csignal>
#include <exception>
#include <functional>
#include <memory>
#include <string>

namespace hugeslab::daemon {

using Clock = std::chrono::steady_clock;

class Loop {
 public:
  using Callback = std::function<void()>;

  // Its callback runs while this lives, and may destroy it.
  class Source {
   public:
    Source(Loop& loop, Callback callback) : loop_(loop), callback_(std::move(callback)) {}
    Source(const Source&) = delete;
    ~Source() { sd_event_source_disable_unref(source_); }

    void watch_for(uint32_t events);         // of a descriptor
    void ring_within(Clock::duration time);  // of a timer: once, unless it is due sooner already

   private:
    friend Loop;
    static int dispatch(void* source);

    Loop& loop_;
    Callback callback_;
    sd_event_source* source_ = nullptr;
  };
  using Watch = std::unique_ptr<Source>;

  Loop();
  Loop(const Loop&) = delete;
  ~Loop() { sd_event_unref(event_); }

  Watch on_readable(int fd, Callback callback);
  Watch on_signal(int signal, Callback callback);  // before any thread starts
  Watch on_close(const std::string& path, Callback callback);
  Watch timer(Callback callback);

  // Until stop(), or until a callback throws. Feeds systemd's watchdog meanwhile.
  void run();
  void stop() { sd_event_exit(event_, 0); }

 private:
  sd_event* event_ = nullptr;
  std::exception_ptr failure_;
};

// While this lives, a system call of this thread that sleeps past the limit is interrupted.
// It guards the calls that another process can hold up and that have no non-blocking form.
class TimeLimit {
 public:
  explicit TimeLimit(std::chrono::milliseconds limit);
  TimeLimit(const TimeLimit&) = delete;
  ~TimeLimit();

 private:
  timer_t timer_ = {};
  bool armed_ = false;
};

}  // namespace hugeslab::daemon
