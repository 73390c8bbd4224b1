// What a process does when an arena first grows, spills or fails a request, and when it falls back.
// It logs that, or if the arena is strict, it ends. None of this allocates.
#pragma once

#include "process/arena.hpp"

namespace hugeslab::process {

// For heap::Events::on_first.
void log_trouble(const heap::Events& events, const heap::Event& event, size_t request_bytes);

// Logs the cause and the calling thread's stack, and aborts.
[[noreturn, gnu::format(printf, 1, 2), gnu::cold]] void end_strictly(const char* format, ...);

}  // namespace hugeslab::process
