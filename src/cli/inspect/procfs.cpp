#include "cli/inspect/procfs.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <sstream>

#include "config/values.hpp"
#include "os/file.hpp"

namespace hugeslab::cli::procfs {
namespace {

std::string path(pid_t pid, std::string_view name) { return fmt::format("/proc/{}/{}", pid, name); }

std::string target_of(const std::string& link) {
  std::error_code gone;
  return std::filesystem::read_symlink(link, gone);
}

// At least `count` of them.
std::vector<std::string> words_of(const std::string& text, size_t count) {
  std::istringstream stream(text);
  std::vector<std::string> words(std::istream_iterator<std::string>(stream), {});
  words.resize(std::max(words.size(), count));
  return words;
}

uint64_t number(const std::string& word) { return std::strtoull(word.c_str(), nullptr, 10); }

std::set<uint64_t> listening_sockets(pid_t pid) {
  std::set<uint64_t> inodes;
  for (const char* table : {"net/tcp", "net/tcp6"}) {
    std::ifstream lines(path(pid, table));
    std::string line;
    std::getline(lines, line);
    // Listeners come first, ahead of what may be a million connections.
    while (std::getline(lines, line)) {
      const auto words = words_of(line, 10);
      if (words[3] != "0A") break;
      inodes.insert(number(words[9]));
    }
  }
  std::ifstream lines(path(pid, "net/unix"));
  for (std::string line; std::getline(lines, line);) {
    if (const auto words = words_of(line, 7); words[3] == "00010000") {  // accepts connections
      inodes.insert(number(words[6]));
    }
  }
  return inodes;
}

}  // namespace

std::vector<pid_t> ids_in(const std::string& folder) {
  std::vector<pid_t> ids;
  std::error_code gone;
  for (std::filesystem::directory_iterator entry(folder, gone), end; entry != end;
       entry.increment(gone)) {
    if (const auto id = config::to_number<pid_t>(entry->path().filename().native())) {
      ids.push_back(*id);
    }
  }
  std::ranges::sort(ids);
  return ids;
}

pid_t process_of(pid_t thread) {
  const std::string status = os::read_file(path(thread, "status")).value_or("");
  constexpr std::string_view kKey = "\nTgid:";
  const size_t at = status.find(kKey);
  return at != std::string::npos ? std::stoi(status.substr(at + kKey.size())) : thread;
}

Stat stat(pid_t pid) {
  const std::string text = os::read_file(path(pid, "stat")).value_or("");
  const auto words = words_of(text.substr(text.rfind(')') + 1), 18);
  const auto field = [&](size_t index) { return number(words[index - 3]); };  // as in proc(5)
  return {.parent = static_cast<pid_t>(field(4)),
          .page_faults = field(10) + field(12),
          .major_faults = field(12),
          .cpu_seconds = static_cast<double>(field(14) + field(15)) / sysconf(_SC_CLK_TCK),
          .threads = static_cast<unsigned>(field(20))};
}

std::string executable(pid_t pid) { return target_of(path(pid, "exe")); }

std::string command_line(pid_t pid) {
  std::string line = os::read_file(path(pid, "cmdline")).value_or("");
  std::ranges::replace(line, '\0', ' ');
  return line.erase(line.find_last_not_of(' ') + 1);
}

std::optional<Resident> resident(pid_t thread) {
  std::ifstream lines(path(thread, "smaps_rollup"));
  std::map<std::string, uint64_t> bytes;
  for (std::string line; std::getline(lines, line);) {
    const auto words = words_of(line, 2);
    bytes[words[0]] = number(words[1]) * KiB;
  }
  if (!bytes.contains("Rss:")) return std::nullopt;
  // Pages of the kernel's pool are in none of these.
  const uint64_t huge =
      bytes["AnonHugePages:"] + bytes["ShmemPmdMapped:"] + bytes["FilePmdMapped:"];
  return Resident{bytes["Rss:"] - std::min(bytes["Rss:"], huge), bytes["Locked:"]};
}

std::set<uint64_t> Listeners::of(pid_t pid) {
  constexpr std::string_view kSocket = "socket:[";
  std::set<uint64_t> held;
  for (const int descriptor : ids_in(path(pid, "fd"))) {
    const std::string target = target_of(path(pid, fmt::format("fd/{}", descriptor)));
    if (target.starts_with(kSocket)) held.insert(number(target.substr(kSocket.size())));
  }
  if (held.empty()) return held;
  const auto [all, is_new] = by_namespace_.try_emplace(target_of(path(pid, "ns/net")));
  if (is_new) all->second = listening_sockets(pid);
  std::erase_if(held, [&](uint64_t inode) { return !all->second.contains(inode); });
  return held;
}

}  // namespace hugeslab::cli::procfs
