#include "cli/compare/job.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <optional>

#include "cli/common/exit.hpp"
#include "cli/launch/launch.hpp"
#include "os/error.hpp"

namespace hugeslab::cli {
namespace {

using namespace std::chrono_literals;

// What a keeper is told. After a failure or Ctrl-C, somebody is waiting for the report.
constexpr int kStop = SIGUSR1;
constexpr int kStopSoon = SIGTERM;
constexpr auto kShortGrace = 2s;

int interruptions = -1;

sigset_t set_of(std::initializer_list<int> signals) {
  sigset_t set;
  sigemptyset(&set);
  for (const int signal : signals) sigaddset(&set, signal);
  return set;
}

struct Pipe {
  Pipe() {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0) throw_errno("can't make a pipe");
    out = os::Fd(ends[0]);
    in = os::Fd(ends[1]);
    fcntl(out.get(), F_SETFL, O_NONBLOCK);
  }

  os::Fd in;
  os::Fd out;
};

[[noreturn]] void become(const Words& command, const Environment& environment, int input,
                         int output) {
  dup2(input >= 0 ? input : open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  dup2(output, STDOUT_FILENO);
  dup2(output, STDERR_FILENO);
  std::vector<char*> variables;
  variables.reserve(environment.size() + 1);
  for (const std::string& each : environment) variables.push_back(const_cast<char*>(each.c_str()));
  variables.push_back(nullptr);
  environ = variables.data();
  setpgid(0, 0);  // so that a script's `kill 0` spares the keeper
  const sigset_t none = set_of({});
  sigprocmask(SIG_SETMASK, &none, nullptr);
  _exit(exec(command));
}

// Runs with all signals blocked.
class Keeper {
 public:
  Keeper(Family& family, int news) : family_(family), news_(news) {}

  [[noreturn]] void keep(pid_t first, Clock::time_point start) {
    const sigset_t signals = set_of({SIGCHLD, kStop, kStopSoon});
    std::optional<Clock::time_point> deadline;
    while (reap(first, start)) {
      const timespec tick = {0, std::chrono::nanoseconds(20ms).count()};
      const int signal = sigtimedwait(&signals, nullptr, deadline ? &tick : nullptr);
      if (!deadline && (signal == kStop || signal == kStopSoon)) {
        deadline = Clock::now() + (signal == kStop ? kGrace : kShortGrace);
        signal_all(SIGTERM);
        signal_all(SIGCONT);
      } else if (deadline && Clock::now() > *deadline) {
        account_.was_killed = true;
        signal_all(SIGKILL);
      }
    }
    tell();
    _exit(0);
  }

 private:
  // False once no process is left.
  bool reap(pid_t first, Clock::time_point start) {
    for (;;) {
      int status = 0;
      const pid_t pid = waitpid(-1, &status, WNOHANG | __WALL);
      if (pid <= 0) return pid == 0;
      const bool is_first = pid == first && !account_.has_exited;
      if (is_first) {
        account_.has_exited = true;
        account_.seconds = Seconds(Clock::now() - start).count();
      }
      if (!is_first && !is_crash(status)) continue;
      if (account_.status == 0) account_.status = status;
      tell();
    }
  }

  void signal_all(int signal) {
    for (const pid_t pid : family_.descendants_of(getpid())) kill(pid, signal);
  }

  void tell() {
    getrusage(RUSAGE_CHILDREN, &account_.usage);
    // If nobody listens any more, kStopSoon is on its way.
    [[maybe_unused]] const ssize_t sent = write(news_, &account_, sizeof account_);
  }

  Family& family_;
  int news_;
  Job::Account account_;
};

}  // namespace

bool is_crash(int status) {
  const sigset_t faults = set_of({SIGSEGV, SIGBUS, SIGABRT, SIGILL, SIGFPE, SIGTRAP, SIGSYS});
  return WIFSIGNALED(status) && sigismember(&faults, WTERMSIG(status)) == 1;
}

void catch_interruptions() {
  sigset_t signals = set_of({SIGINT, SIGTERM});
  struct sigaction on_hangup = {};
  sigaction(SIGHUP, nullptr, &on_hangup);
  if (on_hangup.sa_handler != SIG_IGN) sigaddset(&signals, SIGHUP);  // as under nohup
  sigprocmask(SIG_BLOCK, &signals, nullptr);
  interruptions = signalfd(-1, &signals, SFD_CLOEXEC);
  if (interruptions < 0) throw_errno("can't wait for signals");
  std::signal(SIGCHLD, SIG_DFL);
}

Job::Job(const Words& command, const Environment& environment, size_t kept_bytes, int input)
    : kept_bytes_(kept_bytes) {
  Pipe news;
  Pipe output;
  const pid_t parent = getpid();
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  sigprocmask(SIG_SETMASK, &all, &before);
  keeper_ = fork();
  if (keeper_ == 0) {
    setsid();  // out of the reach of Ctrl-C, which must not end a run behind our back
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    prctl(PR_SET_PDEATHSIG, kStopSoon);
    const auto start = Clock::now();
    const pid_t first = getppid() == parent ? fork() : -1;
    if (first < 0) _exit(kExitFailure);
    if (first == 0) become(command, environment, input, output.in.get());
    Keeper(family_, news.in.get()).keep(first, start);
  }
  sigprocmask(SIG_SETMASK, &before, nullptr);
  if (keeper_ < 0) throw_errno("can't fork");
  news_ = std::move(news.out);
  pipe_ = std::move(output.out);
}

Job::~Job() { end_by(kStopSoon); }

void Job::stop() { end_by(kStop); }

void Job::end_by(int signal) {
  if (!is_over()) kill(keeper_, signal);
  while (!is_over()) poll({this}, 1s, -1);
}

void Job::wait(std::initializer_list<Job*> jobs, Seconds time) {
  signalfd_siginfo info = {};
  if (poll(jobs, time, interruptions) && read(interruptions, &info, sizeof info) > 0) {
    throw Interrupted{static_cast<int>(info.ssi_signo)};
  }
}

// True if `other` can be read.
bool Job::poll(std::initializer_list<Job*> jobs, Seconds time, int other) {
  std::vector<pollfd> watched = {{other, POLLIN, 0}};
  for (const Job* job : jobs) {
    watched.push_back({job->news_.get(), POLLIN, 0});
    watched.push_back({job->pipe_.get(), POLLIN, 0});
  }
  const auto milliseconds = std::chrono::ceil<std::chrono::milliseconds>(time).count();
  ::poll(watched.data(), watched.size(), static_cast<int>(std::max<long>(milliseconds, 0)));
  for (Job* job : jobs) job->collect();
  return watched[0].revents != 0;
}

// The news first: what was written before an exit is then in the pipe.
void Job::collect() {
  while (news_) {
    const ssize_t got = read(news_.get(), &account_, sizeof account_);
    if (got < 0) break;
    if (got > 0) continue;
    news_ = {};
    waitpid(keeper_, nullptr, 0);
  }
  // As much as a pipe can be made to hold, so that a flood does not keep us here.
  char chunk[64 * KiB];
  for (size_t taken = 0; pipe_ && taken < MiB;) {
    const ssize_t got = read(pipe_.get(), chunk, sizeof chunk);
    if (got < 0) break;
    if (got == 0) pipe_ = {};
    output_.append(chunk, got);
    taken += got;
  }
  if (output_.size() > 2 * kept_bytes_) output_.erase(0, output_.size() - kept_bytes_);
}

}  // namespace hugeslab::cli
