// Accounts, and what they may do, found by trying it.
#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>
#include <string>

namespace hugeslab::cli {

struct Account {
  std::string name;
  unsigned uid = 0;
  unsigned gid = 0;
};

// By name or by decimal id. An id needs no entry in the user database.
std::optional<Account> find_user(const std::string& name_or_id);
// Stands for an ordinary user in that group and no other. Its name is "@GROUP".
std::optional<Account> member_of(const std::string& name_or_id);
Account this_user();
// Nothing if the process has gone.
std::optional<Account> user_of(pid_t pid);

// Runs `probe` in a child that has become `user`, and gives its answer. Nothing if this process
// may not become that user.
std::optional<bool> probe_as(const Account& user, const std::function<bool()>& probe);

// The full kind, as an exact fork opens it.
bool has_userfaultfd();

}  // namespace hugeslab::cli
