// Under children = "private", a server that daemonizes leaves its huge pages behind with the
// parent, and runs on a copy. That must not go unsaid.
#pragma once

namespace hugeslab::process {

// Before each fork.
void keep_count_of_children();

// As the process ends: warns if it leaves a child that has not called exec. Async-signal-safe.
void warn_of_orphans();

// The warning itself, if any arena calls for it.
void warn_of_daemonizing();

}  // namespace hugeslab::process
