#include "cli/review/host.hpp"

#include <grp.h>
#include <pwd.h>
#include <sys/wait.h>
#include <unistd.h>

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

}  // namespace

std::optional<Account> find_user(const std::string& name_or_id) {
  if (const passwd* entry = getpwnam(name_or_id.c_str())) {
    return Account{name_or_id, entry->pw_uid, entry->pw_gid};
  }
  if (const auto uid = config::to_number<unsigned>(name_or_id)) return account_of(*uid);
  return std::nullopt;
}

std::optional<Account> member_of(const std::string& name_or_id) {
  constexpr unsigned kNobody = 65534;
  const group* entry = getgrnam(name_or_id.c_str());
  const auto gid = entry != nullptr ? entry->gr_gid : config::to_number<unsigned>(name_or_id);
  if (!gid) return std::nullopt;
  return Account{'@' + name_or_id, kNobody, *gid};
}

Account this_user() { return account_of(geteuid()); }

// Not the owner of its folder, which is root once a process has changed its user.
std::optional<Account> user_of(pid_t pid) {
  const std::string status = os::read_file("/proc/" + std::to_string(pid) + "/status").value_or("");
  constexpr std::string_view kKey = "\nUid:";
  const size_t at = status.find(kKey);
  if (at == std::string::npos) return std::nullopt;
  return account_of(std::stoul(status.substr(at + kKey.size())));
}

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

}  // namespace hugeslab::cli
