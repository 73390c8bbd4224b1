#include "profile/sampler.hpp"

#include <sched.h>
#include <sys/auxv.h>
#include <unistd.h>

#include <chrono>

#include "os/error.hpp"
#include "os/log.hpp"
#include "profile/chance.hpp"
#include "profile/refusal.hpp"
#include "profile/unwind.hpp"

namespace hugeslab::profile {

[[gnu::tls_model("initial-exec")]] constinit thread_local detail::Countdown detail::countdown = {};
constinit Tables detail::tables;
constinit std::atomic<bool> detail::has_tables;

namespace {

using detail::countdown;

std::atomic<uint64_t> next_seed;

void draw() {
  countdown.interval = load(header().interval);
  countdown.bytes = draw_distance(countdown.random, countdown.interval);
}

// The process whose thread is starting or stopping. A fork's child finds its parent's, and goes on.
std::atomic<pid_t> switcher;

bool try_to_switch() {
  const pid_t self = getpid();
  return switcher.exchange(self) != self;
}

// Returns an errno, or zero.
int turn_on(const Request& request, size_t heap_bytes, bool populate) {
  if (!was_ever_on()) {
    if (!prepare_unwinding(populate)) return ENOTSUP;
    if (!detail::tables.map(heap_bytes / request.interval, populate)) return errno;
    next_seed = request.started_ns;
    detail::has_tables.store(true, std::memory_order_release);
  }
  Header& header = detail::tables.header;
  header.started_ns = request.started_ns;
  store(header.interval, request.interval);
  store(header.paused, 0);
  store(header.is_on, 1, std::memory_order_release);
  return 0;
}

// Without samples, each watched tile goes back to the fast path at its next `free`.
void turn_off() {
  store(detail::tables.header.is_on, 0);
  if (was_ever_on()) detail::tables.clear();
}

}  // namespace

void start(size_t interval, size_t arena_bytes, bool populate) {
  const uint64_t now =
      std::chrono::system_clock::now().time_since_epoch() / std::chrono::nanoseconds(1);
  while (!try_to_switch()) sched_yield();
  const int refusal = is_on() ? 0 : turn_on({interval, now, 0, 0}, arena_bytes, populate);
  switcher = 0;
  if (refusal == 0) return;
  const std::string cause = explain(refusal) + ", or turn `profile` off.";
  // A static program without the index can't catch anything this early, and aborts.
  if (refusal == ENOTSUP && getauxval(AT_BASE) == 0) os::log("%s", cause.c_str());
  throw Error(cause, refusal);
}

void obey(size_t heap_bytes, void (*divert)(bool)) {
  if (!try_to_switch()) return;
  const int saved_errno = errno;
  Request& request = detail::tables.header.request;
  if (uint8_t ticket = load(request.ticket, std::memory_order_acquire); ticket != 0) {
    const Request asked = {load(request.interval), load(request.started_ns), 0, 0};
    turn_off();
    store(request.refusal, asked.interval != 0 ? turn_on(asked, heap_bytes, false) : 0);
    countdown = {};
    divert(is_on());
    std::atomic_ref(request.ticket).compare_exchange_strong(ticket, 0);
  }
  errno = saved_errno;
  switcher = 0;
}

bool count(const void* block, size_t size) {
  // A thread starts at zero, which is no pick: else every thread's first block would be sampled.
  if (countdown.interval == 0) {
    countdown.random = scramble(next_seed.fetch_add(1, std::memory_order_relaxed));
    draw();
  }
  if (try_unsampled(size, [] { return true; })) return false;
  const uint64_t interval = countdown.interval;
  draw();
  if (load(header().paused) != 0) return false;

  uintptr_t frames[kMaxDepth];
  const Sample sample = {.size = size,
                         .parts = parts_of(detail::bytes_at_stake(size), interval),
                         .site = detail::tables.site_of({frames, unwind(frames, kMaxDepth)})};
  detail::tables.add(block, sample);
  return true;
}

bool set_paused(bool paused) {
  return std::atomic_ref(detail::tables.header.paused).exchange(paused) != 0;
}

void reset(size_t interval) {
  store(detail::tables.header.interval, interval);
  detail::tables.clear();
  countdown = {};
}

}  // namespace hugeslab::profile
