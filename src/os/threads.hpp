// This process's threads, as /proc has them. All of it is bare system calls that allocate nothing.
// A call that fails leaves errno set.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>

namespace hugeslab::os {

struct ThreadStatus {
  enum class Kind {
    kEnded,
    kWorker,           // the kernel's, such as io_uring's: it runs no code of the program
    kUninterruptible,  // asleep in the kernel, where no signal wakes it
    kOther,
  };
  Kind kind = Kind::kEnded;
  pid_t id = 0;  // in this pid namespace
  uint64_t blocked = 0;
  uint64_t pending = 0;  // for this thread alone
};

// A thread's *name* is its id in the pid namespace of /proc, which need not be this process's.
class ThreadList {
 public:
  ThreadList();
  ThreadList(const ThreadList&) = delete;
  ~ThreadList();
  explicit operator bool() const { return folder_ >= 0; }

  // Zero if there is no telling.
  static size_t count();

  // The names, and then 0. The kernel may skip some if a thread ends meanwhile.
  void rewind();
  int next();

  std::optional<ThreadStatus> status(int name) const;

 private:
  template <class Visit>
  bool read_lines(int name, const char* file, Visit visit) const;

  int folder_;
  alignas(8) char entries_[2048];
  long filled_ = 0;
  long taken_ = 0;
};

}  // namespace hugeslab::os
