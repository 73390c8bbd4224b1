#include "profile/sampler.hpp"

#include <sys/auxv.h>

#include <chrono>

#include "os/error.hpp"
#include "os/log.hpp"
#include "profile/chance.hpp"
#include "profile/unwind.hpp"

namespace hugeslab::profile {

[[gnu::tls_model("initial-exec")]] constinit thread_local detail::Countdown detail::countdown = {};
constinit Tables detail::tables;
constinit std::atomic<bool> detail::started;

namespace {

using detail::countdown;

std::atomic<uint64_t> next_seed;

void draw() {
  countdown.interval = load(header().interval);
  countdown.bytes = draw_distance(countdown.random, countdown.interval);
}

}  // namespace

void start(size_t interval, size_t arena_bytes, bool populate) {
  if (is_on()) return;
  if (!prepare_unwinding(populate)) {
    constexpr char kCause[] =
        "the profiler needs glibc 2.35, and a static program to be linked with "
        "-Wl,--eh-frame-hdr. See to that, or turn `profile` off.";
    // Such a static program can't catch anything this early, and aborts.
    if (getauxval(AT_BASE) == 0) os::log("%s", kCause);
    throw Error(kCause, ENOTSUP);
  }
  detail::tables.map(arena_bytes / interval, populate);
  Header& header = detail::tables.header;
  header.size = sizeof header;
  header.started_ns =
      std::chrono::system_clock::now().time_since_epoch() / std::chrono::nanoseconds(1);
  header.interval = interval;
  next_seed = header.started_ns;
  store(header.version, kVersion, std::memory_order_release);  // for readers outside
  detail::started.store(true, std::memory_order_release);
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
