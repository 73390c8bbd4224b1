#include "cli/profile/control.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include <chrono>
#include <thread>

#include "cli/inspect/inspect.hpp"
#include "config/values.hpp"
#include "os/error.hpp"
#include "os/file.hpp"
#include "profile/reader.hpp"

namespace hugeslab::cli {
namespace {

using namespace std::chrono_literals;
using profile::Request;

// A process's memory by a descriptor, which unlike its pid can't come to mean another program's.
class Control {
 public:
  explicit Control(const Target& target)
      : memory_(open(fmt::format("/proc/{}/mem", target.thread).c_str(), O_RDWR | O_CLOEXEC)) {
    if (!memory_) {
      throw Error(
          fmt::format("{}. It takes what a debugger needs: run this as root, or with "
                      "CAP_SYS_PTRACE.",
                      std::strerror(errno)));
    }
    header_ = report::find_profile(reader_, target.block);
  }

  profile::Header header() const { return profile::read_header(reader_, header_); }

  void ask(uint64_t interval) const {
    const uint64_t now = std::chrono::system_clock::now().time_since_epoch() / 1ns;
    const uint8_t ticket = 1 + header().request.ticket % UINT8_MAX;
    write(offsetof(Request, started_ns), now);
    write(offsetof(Request, interval), interval);
    write(offsetof(Request, ticket), ticket);
    // An idle process obeys later, and then its refusal shows at the next look.
    for (int look = 0; look < 20 && header().request.ticket == ticket; ++look) {
      std::this_thread::sleep_for(10ms);
    }
  }

 private:
  static void require_whole(ssize_t done, size_t bytes) {
    if (done != static_cast<ssize_t>(bytes)) throw Error("it has ended, or its memory is closed.");
  }

  void write(size_t offset, auto value) const {
    const uint64_t address = header_ + offsetof(profile::Header, request) + offset;
    require_whole(pwrite(memory_.get(), &value, sizeof value, address), sizeof value);
  }

  os::Fd memory_;
  profile::Reader reader_ = [this](uint64_t address, void* out, size_t bytes) {
    require_whole(pread(memory_.get(), out, bytes, address), bytes);
  };
  uint64_t header_ = 0;
};

void control(pid_t pid, const char* verb, auto act) {
  const Target target = find_target(pid);
  try {
    act(Control(target));
  } catch (const Error& error) {
    throw Error(fmt::format("can't {} the profiler of process {}: {}", verb, pid, error.what()));
  }
}

}  // namespace

void start_profiler(pid_t pid, size_t interval) {
  control(pid, "start", [&](const Control& process) {
    if (const profile::Header header = process.header(); header.is_on != 0) {
      throw Error(
          fmt::format("it is on already, with a sample in every {}. Leave out --start, or "
                      "end that profile with --stop.",
                      config::format_size(header.interval)));
    }
    process.ask(interval);
    profile::require_on(process.header());
  });
}

void stop_profiler(pid_t pid) {
  control(pid, "stop", [](const Control& process) { process.ask(0); });
}

}  // namespace hugeslab::cli
