#include "os/log.hpp"

#include <pthread.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <syslog.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "os/file.hpp"
#include "os/no_cancellation.hpp"
#include "os/text.hpp"

namespace hugeslab::os {
namespace {

constexpr size_t kLineSize = 1024;

// False if nobody can be reading. A broken pipe must not kill the program, and nor must its own
// seccomp filter, so this makes only calls that any program makes.
bool write_stderr(const char* line, size_t length) {
  sigset_t broken_pipe, before;
  sigemptyset(&broken_pipe);
  sigaddset(&broken_pipe, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &broken_pipe, &before);
  // Only /dev/null takes a byte that can't be read.
  const char* volatile const nowhere = nullptr;
  const bool written = write(STDERR_FILENO, nowhere, 1) != 1 &&
                       TEMP_FAILURE_RETRY(write(STDERR_FILENO, line, length)) >= 0;
  if (!written && errno == EPIPE && !sigismember(&before, SIGPIPE)) {
    const timespec now = {};
    sigtimedwait(&broken_pipe, nullptr, &now);
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  return written;
}

// Not syslog(3), which allocates, locks and keeps a descriptor.
void write_syslog(int priority, const char* line) {
  char record[kLineSize + 128];
  const int length = std::snprintf(record, sizeof record, "<%d>%.64s[%d]: %s", LOG_USER | priority,
                                   program_invocation_short_name, getpid(), line);
  const sockaddr_un address = {.sun_family = AF_UNIX, .sun_path = _PATH_LOG};
  const Fd out(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  sendto(out.get(), record, length, MSG_DONTWAIT | MSG_NOSIGNAL,
         reinterpret_cast<const sockaddr*>(&address), sizeof address);
}

[[gnu::format(printf, 2, 0)]] void emit(int priority, const char* format, va_list arguments) {
  const int saved_errno = errno;
  const NoCancellation no_cancellation;  // write() is a cancellation point, and malloc is none

  char text[kLineSize] = "hugeslab: ";
  const size_t prefix = std::strlen(text);
  std::vsnprintf(text + prefix, sizeof text - prefix, format, arguments);
  char line[kLineSize] = {};
  size_t length = one_line(text, {line, sizeof line - 2});
  line[length++] = '\n';
  if (!write_stderr(line, length)) write_syslog(priority, line);

  errno = saved_errno;
}

}  // namespace

void log(const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  emit(LOG_WARNING, format, arguments);
  va_end(arguments);
}

void die(const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  emit(LOG_CRIT, format, arguments);
  va_end(arguments);
  std::abort();
}

}  // namespace hugeslab::os
