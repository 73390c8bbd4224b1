#include "cli/size/trial.hpp"

#include <algorithm>
#include <utility>

namespace hugeslab::cli {
namespace {

size_t need_of(const report::Arena& arena) {
  size_t need = 0;
  for (const report::Node& node : arena.nodes) {
    // The peak leaves out gaps that no later block fitted into. Growth shows them, once the last
    // SuperSlab at each of its ends, which may be all but unused, is taken off.
    const uint64_t reach = less(node.grown_reach_bytes, 2 * kHugePage);
    const uint64_t outgrown = reach != 0 ? node.arena_bytes + reach : 0;
    const uint64_t room = std::max(node.peak_bytes, outgrown);
    // Growth keeps its metadata outside. A larger arena spends a smaller share on it than this one.
    const uint64_t beyond = room - std::min(room, node.arena_bytes);
    need += room + beyond / std::max<uint64_t>(node.arena_bytes / (node.metadata_bytes + 1), 1);
  }
  return need;
}

// Under children = "lease", whatever a program starts takes an instance too.
void count_process(Program* program, int change) {
  for (; program != nullptr; program = program->starter) {
    program->processes += change;
    program->most_processes = std::max(program->most_processes, program->processes);
  }
}

}  // namespace

void Trial::born(pid_t pid) {
  const pid_t parent = procfs::stat(pid).parent;
  const auto found = members_.find(parent);
  Program* const program = found != members_.end() ? found->second.program : nullptr;
  members_[pid] = {.program = program, .is_fork = true, .parent = parent};
  count_process(program, 1);
}

void Trial::forked(pid_t parent_thread) {
  look(parent_thread);  // so that the child is judged against no less than it inherits
}

void Trial::executed(pid_t pid) {
  Member& member = members_[pid];
  const std::string executable = procfs::executable(pid);
  // A master that executes itself again keeps its workers.
  if (!member.is_fork && member.program != nullptr && member.program->executable == executable) {
    return;
  }
  Program& program = programs_.emplace_back();
  program.command_line = procfs::command_line(pid);
  program.executable = executable;
  program.processes = program.most_processes = 1;
  program.starter = member.program;
  member = {
      .program = &program,
      .inherited_listeners = member.is_fork ? procfs::Listeners().of(pid) : std::set<uint64_t>()};
}

void Trial::look(pid_t thread) {
  try {
    const Process process = inspect(thread);
    Member& member = members_[process.pid];
    if (member.program == nullptr) return;
    Program& program = *member.program;
    if (!member.is_fork || program.name.empty()) program.name = process.command;
    program.names.insert(process.command);
    program.need = std::max(program.need, need_of(process.arenas[0]));

    procfs::Listeners listeners;
    Conduct conduct = conduct_of(process, listeners);
    const Conduct before = std::exchange(member.conduct, conduct);
    if (!member.is_fork) {
      program.listens |= conduct.listens && !std::ranges::includes(member.inherited_listeners,
                                                                   listeners.of(process.thread));
      return;
    }
    // A child that closes its listeners, or calls exec, does so before a second look.
    conduct.listens &= before.listens;
    program.listens |= conduct.listens;
    if (const auto parent = members_.find(member.parent); parent != members_.end()) {
      program.has_workers |= is_worker(conduct, parent->second.conduct);
    } else {
      program.daemonizes |= before.threads != 0;
    }
  } catch (const Error& error) {
    if (error.code() == EPERM || error.code() == EACCES) problem_ = error.what();
  }
}

void Trial::ended(pid_t pid) {
  if (const auto member = members_.extract(pid)) count_process(member.mapped().program, -1);
}

}  // namespace hugeslab::cli
