// Where the clone is not trapped, only a wrapper can make fork() fail or try again. glibc's
// daemon() and forkpty() would pass that wrapper by, so they are here too.
#include <fcntl.h>
#include <pty.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <utmp.h>

#include <initializer_list>

#include "api/heir.hpp"
#include "fork/handlers.hpp"
#include "os/next.hpp"

extern "C" pid_t __fork();

namespace {

constinit hugeslab::os::Next<pid_t()> next_fork("fork", __fork);

using Handler = void();
constinit hugeslab::os::Next<int(Handler*, Handler*, Handler*, void*)> next_register_atfork(
    "__register_atfork");

[[gnu::constructor]] void look_up_early() { next_fork.look_up(); }

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

// What pthread_atfork() calls. The first to register runs last before the fork and first after it,
// and other libraries' constructors run before ours. In a static program libc's takes its place.
[[gnu::weak]] int __register_atfork(Handler* prepare, Handler* parent, Handler* child,
                                    void* object) {
  hugeslab::fork::register_handlers();
  return next_register_atfork.get()(prepare, parent, child, object);
}

[[gnu::weak]] pid_t fork() noexcept { return hugeslab::fork::fork_with_handlers(next_fork.get()); }

// What every way to daemonize has in common.
[[gnu::weak]] pid_t setsid() noexcept {
  const auto session = static_cast<pid_t>(syscall(SYS_setsid));
  if (session > 0) hugeslab::api::become_heir();
  return session;
}

[[gnu::weak]] int daemon(int keep_directory, int keep_streams) noexcept {
  const pid_t pid = fork();
  if (pid > 0) _exit(0);
  if (pid < 0 || setsid() < 0) return -1;
  if (keep_directory == 0 && chdir("/") != 0) return -1;
  if (keep_streams != 0) return 0;
  const int null = open("/dev/null", O_RDWR);
  if (null < 0) return -1;
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) dup2(null, stream);
  if (null > STDERR_FILENO) close(null);
  return 0;
}

[[gnu::weak]] int forkpty(int* master_out, char* name, const termios* modes,
                          const winsize* size) noexcept {
  int master = -1, terminal = -1;
  if (openpty(&master, &terminal, name, modes, size) != 0) return -1;
  const pid_t pid = fork();
  if (pid <= 0) close(master);
  if (pid != 0) close(terminal);
  if (pid > 0) *master_out = master;
  if (pid == 0 && login_tty(terminal) != 0) _exit(1);
  return pid;
}
}
#pragma GCC visibility pop
