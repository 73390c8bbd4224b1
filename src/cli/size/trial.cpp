#include "cli/size/trial.hpp"

#include <algorithm>
#include <utility>

#include "cli/size/need.hpp"
#include "config/config.hpp"

namespace hugeslab::cli {
namespace {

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
  for (auto& [name, named] : named_) named.holders.erase(pid);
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
    measure(process, program);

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

void Trial::measure(const Process& process, Program& program) {
  size_t for_malloc = 0;
  for (const report::Arena& arena : process.arenas) {
    // A program that a script starts has these apart here, and would not under `run`.
    if (arena.serves_malloc || arena.name == malloc_arena_) {
      for_malloc += need_of(arena);
    } else if (config::is_arena_name(arena.name)) {
      NamedArena& named = named_[arena.name];
      named.need = std::max(named.need, need_of(arena));
      if (named.program == nullptr) named.program = &program;
      const Member& member = members_[process.pid];
      named.is_inherited |= member.is_fork && named.holders.contains(member.parent);
      named.holders.insert(process.pid);
      named.most_holders = std::max<unsigned>(named.most_holders, named.holders.size());
    }
  }
  program.need = std::max(program.need, for_malloc);
}

void Trial::ended(pid_t pid) {
  for (auto& [name, named] : named_) named.holders.erase(pid);
  if (const auto member = members_.extract(pid)) count_process(member.mapped().program, -1);
}

}  // namespace hugeslab::cli
