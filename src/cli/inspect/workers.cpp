#include "cli/inspect/workers.hpp"

#include <algorithm>

namespace hugeslab::cli {
namespace {

// As opposed to the small heap that a child starts on after exec.
bool is_on_a_copy(const report::Arena& arena) {
  return arena.backing == "copy" || arena.page_size == kHugePage || arena.name != kEmbeddedName;
}

}  // namespace

Conduct conduct_of(const Process& process, procfs::Listeners& listeners) {
  const procfs::Stat stat = procfs::stat(process.pid);
  const report::Totals& total = process.arenas[0].total;
  return {!listeners.of(process.thread).empty(), stat.threads, stat.cpu_seconds,
          total.peak_bytes - total.metadata_bytes};
}

// A child that saves a snapshot has closed the listeners and has one thread. It allocates less than
// the data takes, and writing that out costs about as much time as building it did.
bool is_worker(const Conduct& child, const Conduct& parent) {
  return child.listens || child.threads > 1 || child.peak_bytes > 2 * parent.peak_bytes + 4 * MiB ||
         child.cpu_seconds > 10 * parent.cpu_seconds + 1;
}

Census::Census() {
  for (const pid_t pid : procfs::ids_in("/proc")) children_.emplace(procfs::stat(pid).parent, pid);
}

const Process* Census::find(pid_t pid) {
  const auto [entry, is_new] = inspected_.try_emplace(pid);
  try {
    if (is_new) entry->second = inspect(pid);
  } catch (const Error&) {
    return nullptr;
  }
  const std::optional<Process>& process = entry->second;
  return process ? &*process : nullptr;
}

std::optional<Worker::Cause> Census::judge(const Process& process) {
  const report::Arena& arena = process.arenas[0];
  if (!arena.is_child || !arena.fallback.empty()) return std::nullopt;  // a fallback has its alert
  const pid_t parent_id = procfs::stat(process.pid).parent;
  const std::string executable = procfs::executable(process.thread);
  if (executable.empty()) return std::nullopt;  // it has just ended
  const Process* const parent = find(parent_id);
  const bool is_alike = parent != nullptr && procfs::executable(parent->thread) == executable;

  if (is_on_a_copy(arena)) {
    if (parent == nullptr) return Worker::kDaemonized;
    if (!is_worker(conduct_of(process, listeners_), conduct_of(*parent, listeners_))) return {};
    // Another program has adopted it, or its parent has become one by exec.
    return is_alike ? Worker::kForked : Worker::kDaemonized;
  }
  // A command may be as busy as any server, and may have inherited a listener by mistake.
  const std::set<uint64_t> own = listeners_.of(process.thread);
  if (own.empty()) return std::nullopt;
  if (parent != nullptr && !is_alike && std::ranges::includes(listeners_.of(parent_id), own))
    return std::nullopt;
  return Worker::kStarted;
}

std::vector<Worker> Census::workers_off_arena(const Process& process) {
  std::vector<Worker> workers;
  // A set, since ids that were reused during the census may form a loop.
  std::set<pid_t> seen = {process.pid};
  for (std::vector<pid_t> pending = {process.pid}; !pending.empty();) {
    const pid_t pid = pending.back();
    pending.pop_back();
    const Process* const each = pid == process.pid ? &process : find(pid);
    // Another holder answers for its own children.
    if (each != nullptr && each != &process && !each->arenas[0].is_child) continue;
    if (const auto cause = each != nullptr ? judge(*each) : std::nullopt) {
      workers.push_back({pid, each->command, *cause});
    }
    for (auto [child, end] = children_.equal_range(pid); child != end; ++child) {
      if (seen.insert(child->second).second) pending.push_back(child->second);
    }
  }
  std::ranges::sort(workers, {}, &Worker::pid);
  return workers;
}

}  // namespace hugeslab::cli
