#include "threads/sharing.hpp"

#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "os/error.hpp"
#include "os/rseq.hpp"

namespace hugeslab::threads {
namespace {

std::atomic<int> sharers;
std::atomic<pid_t> lodgers[1024];

bool set_registered(bool registered) {
  const os::KeepErrno keep_errno;
  return os::set_rseq_registered(registered);
}

bool is_vacant(std::atomic<pid_t>& word) {
  const os::KeepErrno keep_errno;
  if (pid_t pid = word; pid > 0 && kill(pid, 0) != 0 && errno == ESRCH) {
    word.compare_exchange_strong(pid, 0);
  }
  return word == 0;
}

}  // namespace

bool begin_sharing() {
  ++sharers;
  return set_registered(false);
}

void end_sharing(bool register_again) {
  if (register_again) set_registered(true);
  --sharers;
}

bool is_memory_shared() { return sharers > 0; }

std::atomic<pid_t>* admit_lodger() {
  for (std::atomic<pid_t>& word : lodgers) {
    if (pid_t none = 0; is_vacant(word) && word.compare_exchange_strong(none, -gettid()))
      return &word;
  }
  return nullptr;
}

bool has_lodger() { return !std::ranges::all_of(lodgers, is_vacant); }

void forget_sharing() {
  sharers = 0;
  for (std::atomic<pid_t>& word : lodgers) {
    if (word != 0) word = 0;
  }
}

}  // namespace hugeslab::threads
