// A process's figures, with what they can't show: its workers, its other memory and its file.
#pragma once

#include "cli/inspect/workers.hpp"
#include "cli/review/findings.hpp"

namespace hugeslab::cli {

struct Health {
  Process process;
  procfs::Stat stat;
  std::optional<procfs::Resident> resident;
  std::vector<Worker> workers_off_arena;
  // For each of its arenas that is a lease: the size that its file asks for now.
  std::vector<std::optional<uint64_t>> configured_bytes;
  // For each arena: how much of it should be on transparent huge pages, and is on small ones.
  std::vector<uint64_t> split_bytes = {};
};

// What an operator should change, if anything.
Findings findings_of(const Health& health);

// For one look at any number of processes.
class Examiner {
 public:
  Health examine(const Process& process);

  // The findings of all that were started on this file, or on any if it is empty; each once.
  Findings review(const std::vector<Process>& processes, const std::string& file);

 private:
  std::optional<uint64_t> configured_bytes(const Process& process, const report::Arena& arena);

  Census census_;
  std::optional<os::Topology> topology_;
};

}  // namespace hugeslab::cli
