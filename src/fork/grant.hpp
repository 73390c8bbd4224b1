// The daemon's descriptor of /dev/userfaultfd, for an arena with grant_userfaultfd. It is the one
// descriptor that the library keeps, and the program may close it or reuse its number at any time.
#pragma once

#include "process/arena.hpp"

namespace hugeslab::fork {

// The descriptor, or -1 if there is none or it has been closed.
int granted_device();

// Asks the daemon for it, if the arena has the key and none is kept. Throws Error.
void renew_grant(const process::Arena& arena);

// In a child that has no more use for it.
void drop_grant();

// The cause and the fix, for a process that may not use userfaultfd.
const char* lack_of_userfaultfd(const process::Arena& arena);

}  // namespace hugeslab::fork
