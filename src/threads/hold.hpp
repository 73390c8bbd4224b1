// Holds the process's other threads still, each in a signal handler, wherever it was.
//
// A held thread may have any lock and be anywhere in the heap. So until the hold ends, its owner
// makes only bare system calls: it neither allocates nor logs.
#pragma once

#include <cstdint>
#include <span>

#include "os/signals.hpp"
#include "os/threads.hpp"

namespace hugeslab::threads {

// One at a time.
class Hold {
 public:
  // `refusal` starts the message if the threads can't be held.
  explicit Hold(const char* refusal = "fork refused") : refusal_(refusal) {}
  Hold(const Hold&) = delete;

  // Returns once no other thread can run an instruction of the program. If that can't be had, all
  // run on, and this logs why. `owner_blocks` is the mask that the program gave this thread.
  bool begin(const sigset_t& owner_blocks);

  bool is_in_force() const { return era_ != 0; }

  // A held thread still writes to its stack and its control block, and one that is asleep in the
  // kernel may write anywhere. True if none of that can be where `is_there` says.
  bool writes_nowhere_that(bool (*is_there)(const void*)) const;

  // From now on the hold *lapses* after that time: the threads let themselves go.
  void limit_to(int64_t ns) const;

  // In parent and child. False if it had lapsed.
  bool end();

  // The longest that any thread has been kept, once it has ended.
  int64_t longest_ns() const { return longest_ns_; }

  struct Thread;

 private:
  enum class Outcome { kDone, kNotYet, kFailed };
  enum class Whom { kBlockers, kAll };

  Outcome try_for(os::ThreadList& list, int64_t patience_ns);
  Outcome find_new(os::ThreadList& list);
  Outcome wait_for(const os::ThreadList& list, Whom whom, int64_t until_ns);
  Outcome press(const os::ThreadList& list, Whom whom, bool look);
  void signal(Thread& thread);
  void log_refusal(Outcome outcome) const;

  const char* const refusal_;
  uint32_t era_ = 0;  // while it lasts
  os::SignalMask owner_blocks_ = 0;
  std::span<Thread> threads_;
  int64_t since_ns_ = 0;
  int64_t longest_ns_ = 0;
};

}  // namespace hugeslab::threads
