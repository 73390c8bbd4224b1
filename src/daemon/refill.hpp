// Work on an instance's pages, off the event loop: empty the old file, then fill a new one with a
// thread per node.
#pragma once

#include <atomic>
#include <functional>
#include <optional>
#include <thread>
#include <vector>

#include "daemon/pool.hpp"
#include "lease/instance.hpp"

namespace hugeslab::daemon {

// Takes a file's pages away from it, whoever else has it open.
void punch_out(const os::Fd& file);

class Refill {
 public:
  // An empty plan asks for no new file. `on_done` runs on another thread.
  Refill(Pool& pool, os::Fd old_file, config::Arena arena, config::Plan plan,
         std::function<void()> on_done);
  // Or else replaces the plan's pages in this file, where they start at `first_page`.
  Refill(Pool& pool, os::Fd file, size_t first_page, config::Arena arena, config::Plan plan,
         std::function<void()> on_done);

  void cancel() { thread_.request_stop(); }
  bool done() const { return done_; }
  // Pages so far, of the plan's entry with this index.
  size_t filled(size_t part) const { return parts_[part].filled; }

  // Once done: the new file, if there is one and it was not cancelled. Throws Error if it failed.
  os::Fd take_file();

 private:
  struct Part {
    std::atomic<size_t> filled = 0;
    Pool::Shortfall shortfall;
    std::optional<Error> error;
  };

  os::Fd fill(os::Fd file, size_t first_page, const std::stop_token& stop);
  void fill_part(const os::Fd& file, size_t first_page, size_t index, const std::stop_token& stop);
  Error explain_shortage() const;

  Pool& pool_;
  const config::Arena arena_;
  const config::Plan plan_;
  std::vector<Part> parts_;
  os::Fd file_;
  std::optional<Error> error_;
  std::atomic<bool> done_ = false;  // publishes file_ and error_
  std::jthread thread_;             // last, so that it is joined before the rest is destroyed
};

}  // namespace hugeslab::daemon
