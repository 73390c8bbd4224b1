#include "os/file.hpp"

#include <fcntl.h>

#include <algorithm>

namespace hugeslab::os {

Fd reopen(int fd) {
  return Fd(open(("/proc/self/fd/" + std::to_string(fd)).c_str(), O_RDWR | O_CLOEXEC));
}

std::optional<std::string> read_file(const std::string& path, size_t limit) {
  const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) return std::nullopt;
  std::string text;
  while (text.size() < limit) {
    char chunk[4096];
    const ssize_t got =
        TEMP_FAILURE_RETRY(read(file.get(), chunk, std::min(sizeof chunk, limit - text.size())));
    if (got < 0) return std::nullopt;
    if (got == 0) break;
    text.append(chunk, got);
  }
  return text;
}

bool write_file(const std::string& path, const std::string& text) {
  const Fd file(open(path.c_str(), O_WRONLY | O_CLOEXEC));
  return file && write(file.get(), text.data(), text.size()) == std::ssize(text);
}

}  // namespace hugeslab::os
