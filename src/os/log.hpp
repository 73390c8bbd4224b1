// The library's messages. They allocate nothing, take no lock and leave errno alone.
#pragma once

namespace hugeslab::os {

// One line to stderr, or to the system log if stderr is closed or /dev/null.
[[gnu::format(printf, 1, 2), gnu::cold]] void log(const char* format, ...);

// The same, then abort().
[[noreturn, gnu::format(printf, 1, 2), gnu::cold]] void die(const char* format, ...);

}  // namespace hugeslab::os
