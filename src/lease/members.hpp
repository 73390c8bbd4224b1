// Which processes have a shared instance open. Each is a *member*, with a number of its own.
//
// A number is a lock on the instance's file that belongs to an open file description. The kernel
// drops it with the last descriptor or mapping of that description, so whoever wins it knows for
// certain that its earlier owner runs no more. No pid, and nothing in the file, has to be trusted.
#pragma once

#include <sys/types.h>

#include <vector>

#include "os/file.hpp"

namespace hugeslab::lease {

inline constexpr unsigned kMaxMembers = 64;

// False if another description has the number. It is kept until this one goes.
bool become_member(const os::Fd& description, unsigned number);

// The same for a short while, to clear up after a dead member. It shows in no list.
bool borrow_member(const os::Fd& description, unsigned number);
void return_member(const os::Fd& description, unsigned number);

// Each as its own pid namespace knows it.
std::vector<pid_t> list_members(const os::Fd& file);

}  // namespace hugeslab::lease
