// What the process itself writes of its profile. Neither allocates, so both work in a full heap.
#pragma once

namespace hugeslab::profile {

inline constexpr char kDumpPrefix[] = "jeprof";

// In jemalloc's format, for jeprof; without a path, under jemalloc's name in the current folder.
// False if the file can't be written.
bool dump(const char* path);

// Logs the sites that hold most. `event` says why, such as "the first failed allocation".
void log_top_sites(const char* event);

}  // namespace hugeslab::profile
