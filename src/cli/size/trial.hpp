// What `size` sees of a workload: its programs, and what each would ask of an arena.
#pragma once

#include <deque>

#include "cli/inspect/workers.hpp"
#include "cli/size/workload.hpp"

namespace hugeslab::cli {

// A process that has called exec, with all that it forks.
struct Program {
  std::string name;
  std::string command_line;
  std::string executable;
  std::set<std::string> names;  // of all its processes
  size_t need = 0;              // the arena that would have held any one of them without growing
  bool listens = false;
  bool has_workers = false;
  bool daemonizes = false;
  unsigned most_processes = 0;  // at once, with the programs that it started

  unsigned processes = 0;
  Program* starter = nullptr;
};

// An arena that is opened with hugeslab_arena_open.
struct NamedArena {
  size_t need = 0;
  const Program* program = nullptr;  // the first to open it
  bool is_inherited = false;         // by a forked child
  unsigned most_holders = 0;

  std::set<pid_t> holders;
};

class Trial : public Observer {
 public:
  // The name under which a program would find malloc's own arena; empty if it has none.
  explicit Trial(std::string malloc_arena) : malloc_arena_(std::move(malloc_arena)) {}

  void born(pid_t pid) override;
  void forked(pid_t parent_thread) override;
  void executed(pid_t pid) override;
  void look(pid_t thread) override;
  void ended(pid_t pid) override;

  const std::deque<Program>& programs() const { return programs_; }
  const std::map<std::string, NamedArena>& named_arenas() const { return named_; }
  const std::string& problem() const { return problem_; }  // why something was not measured

 private:
  struct Member {
    Program* program = nullptr;
    bool is_fork = false;
    pid_t parent = 0;
    std::set<uint64_t> inherited_listeners = {};  // by a command, from the program that ran it
    Conduct conduct = {};                         // at the last look
  };

  void measure(const Process& process, Program& program);

  std::string malloc_arena_;
  std::deque<Program> programs_;
  std::map<std::string, NamedArena> named_;
  std::map<pid_t, Member> members_;
  std::string problem_;
};

}  // namespace hugeslab::cli
