// Exit statuses.
#pragma once

namespace hugeslab::cli {

inline constexpr int kExitFailure = 1;
inline constexpr int kExitUsage = 2;
// As env(1) has them, to keep apart from the program's own.
inline constexpr int kExitNotLaunched = 125;
inline constexpr int kExitNotExecutable = 126;
inline constexpr int kExitNotFound = 127;

}  // namespace hugeslab::cli
