#include "daemon/loop.hpp"

#include <unistd.h>

#include "os/error.hpp"

namespace hugeslab::daemon {
namespace {

void check(int result, const char* what) {
  if (result < 0) throw_errno(std::string("the event loop can't ") + what, -result);
}

}  // namespace

int Loop::Source::dispatch(void* source) {
  Loop& loop = static_cast<Source*>(source)->loop_;
  try {
    const Callback callback = static_cast<Source*>(source)->callback_;  // it may outlive its source
    callback();
  } catch (...) {
    loop.failure_ = std::current_exception();
    loop.stop();
  }
  return 0;
}

void Loop::Source::watch_for(uint32_t events) {
  check(sd_event_source_set_io_events(source_, events), "watch a descriptor");
}

void Loop::Source::ring_within(Clock::duration time) {
  const uint64_t wanted = (Clock::now() + time).time_since_epoch() / std::chrono::microseconds(1);
  uint64_t due = 0;
  sd_event_source_get_time(source_, &due);
  if (sd_event_source_get_enabled(source_, nullptr) > 0 && due <= wanted) return;
  sd_event_source_set_time(source_, wanted);
  sd_event_source_set_enabled(source_, SD_EVENT_ONESHOT);
}

Loop::Loop() { check(sd_event_new(&event_), "start"); }

Loop::Watch Loop::on_readable(int fd, Callback callback) {
  auto watch = std::make_unique<Source>(*this, std::move(callback));
  const auto handler = [](auto*, int, uint32_t, void* self) { return Source::dispatch(self); };
  check(sd_event_add_io(event_, &watch->source_, fd, EPOLLIN, handler, watch.get()),
        "watch a descriptor");
  return watch;
}

Loop::Watch Loop::on_signal(int signal, Callback callback) {
  sigset_t set;
  sigemptyset(&set);
  sigaddset(&set, signal);
  pthread_sigmask(SIG_BLOCK, &set, nullptr);
  auto watch = std::make_unique<Source>(*this, std::move(callback));
  const auto handler = [](auto*, const auto*, void* self) { return Source::dispatch(self); };
  check(sd_event_add_signal(event_, &watch->source_, signal, handler, watch.get()),
        "watch a signal");
  return watch;
}

Loop::Watch Loop::on_close(const std::string& path, Callback callback) {
  auto watch = std::make_unique<Source>(*this, std::move(callback));
  const auto handler = [](auto*, const auto*, void* self) { return Source::dispatch(self); };
  check(sd_event_add_inotify(event_, &watch->source_, path.c_str(), IN_CLOSE_WRITE, handler,
                             watch.get()),
        "watch a file");
  return watch;
}

Loop::Watch Loop::timer(Callback callback) {
  constexpr uint64_t kAccuracyUs = 1000;
  auto watch = std::make_unique<Source>(*this, std::move(callback));
  const auto handler = [](auto*, uint64_t, void* self) { return Source::dispatch(self); };
  check(sd_event_add_time(event_, &watch->source_, CLOCK_MONOTONIC, UINT64_MAX, kAccuracyUs,
                          handler, watch.get()),
        "keep time");
  return watch;
}

void Loop::run() {
  check(sd_event_set_watchdog(event_, 1), "feed the watchdog");
  check(sd_event_loop(event_), "go on");
  if (failure_) std::rethrow_exception(failure_);
}

TimeLimit::TimeLimit(std::chrono::milliseconds limit) {
  struct sigaction interrupt = {};
  interrupt.sa_handler = [](int) {};
  sigaction(SIGALRM, &interrupt, nullptr);

  sigevent event = {};
  event.sigev_notify = SIGEV_THREAD_ID;
  event.sigev_signo = SIGALRM;
  event._sigev_un._tid = gettid();
  const timespec period = {limit.count() / 1000, limit.count() % 1000 * 1'000'000};
  const itimerspec repeating = {period, period};  // the first may come before the call sleeps
  armed_ = timer_create(CLOCK_MONOTONIC, &event, &timer_) == 0;
  if (armed_) timer_settime(timer_, 0, &repeating, nullptr);
}

TimeLimit::~TimeLimit() {
  if (armed_) timer_delete(timer_);
}

}  // namespace hugeslab::daemon
