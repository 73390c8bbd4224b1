#include "cli/host.hpp"

#include <fmt/format.h>
#include <grp.h>
#include <pwd.h>
#include <sys/wait.h>

#include "config/values.hpp"
#include "os/error.hpp"
#include "os/file.hpp"
#include "os/userfault.hpp"

namespace hugeslab::cli {
namespace {

Account account_of(unsigned uid) {
  const passwd* entry = getpwuid(uid);
  if (entry == nullptr) return {std::to_string(uid), uid, uid};
  return {entry->pw_name, uid, entry->pw_gid};
}

// The word in brackets of "always [madvise] never".
std::string chosen_word(const std::string& path) {
  const std::string text = os::read_file(path).value_or("[never]");
  const size_t start = text.find('[') + 1;
  return text.substr(start, text.find(']') - start);
}

}  // namespace

std::optional<Account> find_user(const std::string& name_or_id) {
  if (const passwd* entry = getpwnam(name_or_id.c_str())) {
    return Account{name_or_id, entry->pw_uid, entry->pw_gid};
  }
  if (const auto uid = config::to_number<unsigned>(name_or_id)) return account_of(*uid);
  return std::nullopt;
}

bool group_exists(const std::string& name_or_id) {
  return getgrnam(name_or_id.c_str()) != nullptr || config::to_number<unsigned>(name_or_id);
}

Account this_user() { return account_of(geteuid()); }

std::optional<bool> probe_as(const Account& user, const std::function<bool()>& probe) {
  enum { kYes, kNo, kUnknown };
  if (user.uid == geteuid()) return probe();
  const pid_t child = fork();
  if (child < 0) throw_errno("can't fork to try what user " + user.name + " may do");
  if (child == 0) {
    if (initgroups(user.name.c_str(), user.gid) != 0 || setgid(user.gid) != 0 ||
        setuid(user.uid) != 0) {
      _exit(kUnknown);
    }
    _exit(probe() ? kYes : kNo);
  }
  int status = 0;
  if (waitpid(child, &status, 0) < 0 || !WIFEXITED(status) || WEXITSTATUS(status) == kUnknown) {
    return std::nullopt;
  }
  return WEXITSTATUS(status) == kYes;
}

bool has_userfaultfd() { return os::Userfault().open(); }

ThpMode read_thp_mode() {
  // Since Linux 6.8 each size has a switch of its own, which usually defers to the main one.
  const std::string own = "/sys/kernel/mm/transparent_hugepage/hugepages-2048kB/enabled";
  const bool overrides = access(own.c_str(), R_OK) == 0 && chosen_word(own) != "inherit";
  const std::string file = overrides ? own : kThpSwitch;
  return {chosen_word(file), file};
}

size_t obtainable_bytes(unsigned node) {
  auto text = os::read_file(fmt::format("/sys/devices/system/node/node{}/meminfo", node));
  if (!text) text = os::read_file("/proc/meminfo").value_or("");  // no NUMA
  size_t bytes = 0;
  for (const std::string_view key : {"MemFree:", "Active(file):", "Inactive(file):"}) {
    const size_t at = text->find(key);
    if (at != std::string::npos) bytes += std::stoull(text->substr(at + key.size())) * KiB;
  }
  return bytes;
}

}  // namespace hugeslab::cli
