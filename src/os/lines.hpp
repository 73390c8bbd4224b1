// The lines of a file in /proc, by bare system calls that allocate nothing.
#pragma once

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <string_view>

namespace hugeslab::os {

// Long lines, such as that of the groups, are cut. False, with errno set, if it can't be read.
template <class Visit>
bool read_lines(int folder, const char* path, Visit visit) {
  const long fd = syscall(SYS_openat, folder, path, O_RDONLY | O_CLOEXEC);
  if (fd < 0) return false;
  char chunk[2048], line[384];
  size_t length = 0;
  long bytes = 0;
  while ((bytes = syscall(SYS_read, fd, chunk, sizeof chunk)) > 0) {
    for (const char each : std::string_view(chunk, bytes)) {
      if (each == '\n') visit(std::string_view(line, length)), length = 0;
      if (each != '\n' && length < sizeof line) line[length++] = each;
    }
  }
  syscall(SYS_close, fd);
  return bytes == 0;
}

}  // namespace hugeslab::os
