// ptrace is the one way to hold a process between its last allocation and the loss of its memory,
// however it ends. It stops the workload only at signals, forks, execs and exits.
#include "cli/size/workload.hpp"

#include <fcntl.h>
#include <sys/ptrace.h>
#include <sys/wait.h>

#include <chrono>
#include <csignal>
#include <optional>
#include <set>

#include "cli/common/exit.hpp"
#include "cli/common/text.hpp"
#include "cli/launch/launch.hpp"
#include "os/error.hpp"
#include "os/file.hpp"

namespace hugeslab::cli {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::nanoseconds kPeriod = std::chrono::milliseconds(100);
constexpr long kEvents = PTRACE_O_TRACEEXIT | PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK |
                         PTRACE_O_TRACECLONE | PTRACE_O_TRACEEXEC;

// The child goes on to exec once it is traced.
pid_t start_traced(const std::vector<std::string>& command, const sigset_t& mask) {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) throw_errno("can't make a pipe");
  const os::Fd gate(ends[0]);
  os::Fd key(ends[1]);
  const pid_t child = fork();
  if (child < 0) throw_errno("can't fork");
  if (char go = 0; child == 0) {
    key = {};
    if (read(gate.get(), &go, 1) != 1) _exit(kExitNotLaunched);
    sigprocmask(SIG_SETMASK, &mask, nullptr);
    dup2(STDERR_FILENO, STDOUT_FILENO);
    _exit(exec(command));
  }
  if (ptrace(PTRACE_SEIZE, child, nullptr, kEvents) != 0 || write(key.get(), "", 1) != 1) {
    throw Error(
        std::string("can't trace the program: ") + std::strerror(errno) +
        ". Allow ptrace here, or use `hugeslab run` and read the peak in `hugeslab status`.");
  }
  return child;
}

class Supervisor {
 public:
  Supervisor(const std::vector<std::string>& command, Observer& observer) : observer_(observer) {
    sigemptyset(&signals_);
    for (const int signal : {SIGCHLD, SIGINT, SIGTERM, SIGHUP}) sigaddset(&signals_, signal);
    sigset_t before;
    sigprocmask(SIG_BLOCK, &signals_, &before);
    std::signal(SIGCHLD, SIG_DFL);
    program_ = start_traced(command, before);
    meet(program_);
  }

  int wait() {
    for (auto due = Clock::now(); handle_events();) {
      if (Clock::now() >= due) {
        look_at_all();
        due = Clock::now() + kPeriod;
      }
      siginfo_t info = {};
      const timespec patience = {0, kPeriod.count()};
      const int signal = sigtimedwait(&signals_, &info, &patience);
      if (signal < 0 || signal == SIGCHLD) continue;
      if (exit_status_) {
        look_at_all();
        remark("what the program started is still running.");
        break;
      }
      interrupted_ = true;
      if (info.si_code != SI_KERNEL) kill(program_, signal);  // a terminal signals it too
    }
    return interrupted_ ? 0 : exit_status_.value_or(kExitFailure);
  }

 private:
  // Only a main thread has its process's id.
  static bool is_main(pid_t thread) { return tgkill(thread, thread, 0) == 0 || errno == EPERM; }

  void meet(pid_t pid) {
    processes_.insert(pid);
    observer_.born(pid);
  }

  // A child's first stop and its parent's event come in either order, and the child may have ended
  // in between.
  void note_stop(pid_t thread) {
    if (processes_.contains(thread) || !is_main(thread)) return;
    met_early_.insert(thread);
    meet(thread);
  }
  void note_child_of(pid_t thread) {
    unsigned long child = 0;
    if (ptrace(PTRACE_GETEVENTMSG, thread, nullptr, &child) != 0) return;
    if (met_early_.erase(static_cast<pid_t>(child)) == 0) meet(static_cast<pid_t>(child));
  }

  void look_at_all() {
    for (const pid_t pid : processes_) observer_.look(pid);
    if (exit_status_ && ++looks_since_exit_ == 10) {
      remark("waiting for what the program left running. End that, or press Ctrl-C.");
    }
  }

  // False once no thread is left.
  bool handle_events() {
    for (;;) {
      int status = 0;
      const pid_t thread = waitpid(-1, &status, __WALL | WNOHANG);
      if (thread <= 0) return thread == 0;
      if (WIFSTOPPED(status)) {
        note_stop(thread);
        resume(thread, status >> 16, WSTOPSIG(status));
        continue;
      }
      if (processes_.erase(thread) != 0) observer_.ended(thread);
      if (thread != program_ || exit_status_) continue;
      exit_status_ = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    }
  }

  // As if it were not traced: a signal is delivered, and a stop for job control lasts.
  void resume(pid_t thread, int event, long signal) {
    if (event == PTRACE_EVENT_EXIT) observer_.look(thread);
    if (event == PTRACE_EVENT_EXEC) observer_.executed(thread);
    if (event == PTRACE_EVENT_FORK) observer_.forked(thread);
    if (event == PTRACE_EVENT_FORK || event == PTRACE_EVENT_VFORK) note_child_of(thread);
    if (event == PTRACE_EVENT_STOP && signal != SIGTRAP) {
      ptrace(PTRACE_LISTEN, thread, nullptr, nullptr);
    } else {
      ptrace(PTRACE_CONT, thread, nullptr, event == 0 ? signal : 0);
    }
  }

  Observer& observer_;
  sigset_t signals_ = {};
  pid_t program_ = 0;
  std::set<pid_t> processes_;
  std::set<pid_t> met_early_;
  std::optional<int> exit_status_;
  bool interrupted_ = false;
  unsigned looks_since_exit_ = 0;
};

}  // namespace

int supervise(const std::vector<std::string>& command, Observer& observer) {
  return Supervisor(command, observer).wait();
}

}  // namespace hugeslab::cli
