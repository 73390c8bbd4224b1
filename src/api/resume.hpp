// What the wrappers of libc's waits share. A fork on pool pages holds the other threads in a signal
// handler, which ends their waits. The wrappers take them up again: see threads/interruption.hpp.
//
// A cancellation unwinds through them, so they have nothing to destroy and are not noexcept.
#pragma once

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <ctime>

#include "api/heir.hpp"
#include "os/next.hpp"
#include "threads/interruption.hpp"

// Weak, so that a program which links libhugeslab.a may have its own.
#define HUGESLAB_WRAPPER extern "C" [[gnu::weak, gnu::visibility("default")]]

// What a fortified call does about a buffer that is too small.
extern "C" [[noreturn]] void __chk_fail();

namespace hugeslab::api {

// A cancellation point, as libc's own are. Arguments that are left out are zero.
template <class... Arguments>
long cancellable_call(long number, Arguments... arguments) {
  int type = 0;
  // NOLINTNEXTLINE(concurrency-thread-canceltype-asynchronous,cert-pos47-c)
  pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, &type);
  const long result = syscall(number, arguments..., 0L, 0L, 0L, 0L);
  pthread_setcanceltype(type, nullptr);
  return result;
}

// Stands in for that function of libc in a static program, where ours has taken its place.
template <long kNumber, long... kMore, class Result, class... Arguments>
constexpr auto system_call_for(Result (*)(Arguments...)) {
  return +[](Arguments... arguments) {
    return static_cast<Result>(cancellable_call(kNumber, arguments..., kMore...));
  };
}

class Stopwatch {
 public:
  explicit Stopwatch(clockid_t clock = CLOCK_MONOTONIC) : clock_(clock) {
    clock_gettime(clock_, &start_);
  }

  // Of a span that began with this.
  timespec left_of(timespec span) const {
    timespec now = start_;
    clock_gettime(clock_, &now);
    const long ns = span.tv_nsec - (now.tv_nsec - start_.tv_nsec) + kSecond;
    span = {span.tv_sec - (now.tv_sec - start_.tv_sec) - 1 + ns / kSecond, ns % kSecond};
    return span.tv_sec < 0 ? timespec{} : span;
  }
  int left_of(int ms) const {
    const timespec left = left_of(timespec{ms / 1000, ms % 1000 * 1'000'000L});
    return static_cast<int>(left.tv_sec * 1000 + (left.tv_nsec + 999'999) / 1'000'000);
  }

 private:
  static constexpr long kSecond = 1'000'000'000;
  clockid_t clock_;
  timespec start_ = {};
};

// Makes the call until something other than a hold ends it. `again` comes before each repeat.
template <class Call, class Again>
auto resumed(Call call, Again again) {
  for (const int saved_errno = errno;; errno = saved_errno) {
    threads::take_interruption();
    const auto result = call();
    remind_heir();
    if (!threads::take_interruption().ended || result != -1 || errno != EINTR) [[likely]]
      return result;
    again();
  }
}

template <class Call>
auto resumed(Call call) {
  return resumed(call, [] {});
}

// These give the call what is left of its time.
template <class Call>
int resumed_for(int ms, Call call) {
  if (ms <= 0) return resumed([&] { return call(ms); });
  const Stopwatch watch;
  int left = ms;
  return resumed([&] { return call(left); }, [&] { left = watch.left_of(ms); });
}

template <class Call>
int resumed_for(const timespec* time, Call call, clockid_t clock = CLOCK_MONOTONIC) {
  if (time == nullptr) return resumed([&] { return call(nullptr); });
  const Stopwatch watch(clock);
  const timespec span = *time;
  timespec left = span;
  return resumed([&] { return call(&left); }, [&] { left = watch.left_of(span); });
}

}  // namespace hugeslab::api
