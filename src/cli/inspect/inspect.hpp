// Reading the figures of other processes. They run on undisturbed, and the kernel decides who may.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "lease/protocol.hpp"
#include "report/report.hpp"

namespace hugeslab::cli {

struct Process {
  pid_t pid = 0;
  pid_t thread = 0;                   // one that still has the memory
  std::string command;                // as in ps; chosen by the process, like every text in here
  std::string version;                // of its library
  std::vector<report::Arena> arenas;  // at least one; the first serves malloc if any does
  std::vector<uint64_t> instances;    // the inodes of those that it has mapped
};

// The way into a process on hugeslab.
struct Target {
  pid_t pid = 0;
  pid_t thread = 0;  // one that still has the memory
  std::string command;
  std::string maps;  // the text of /proc/PID/maps
  report::Reader reader;
  uint64_t block = 0;
};

// These throw Error: ESRCH if the process is gone, ENODATA if it is not on hugeslab, EPERM or
// EACCES if it is not ours to see.
Target find_target(pid_t pid);
Process inspect(pid_t pid);

struct Survey {
  std::vector<Process> processes;
  std::vector<std::string> problems;  // with those that are on hugeslab but can't be read
};

// Every process on hugeslab that this user can see.
Survey inspect_all();

struct Holder {
  pid_t pid = 0;
  std::string command;  // empty if this user can't see the process
};

// Of a shared instance: the processes that this user sees it mapped in.
std::vector<Holder> holders_of(uint64_t inode);
// The same, and those that only the daemon knows of.
std::vector<Holder> holders_of(const lease::InstanceStatus& instance);

// What a kill can cost a shared arena, for each thread that was inside a call.
inline constexpr size_t kMostLostBytes = MiB;

// Under children = "private", a child has no arena of its own and is expected to grow.
inline const char* role_of(const report::Arena& arena) {
  return arena.is_child ? "child" : "holder";
}

// A question to the daemon, unlike a lease, never waits for pages.
inline constexpr std::chrono::seconds kDaemonPatience{3};

struct DaemonView {
  std::string socket;
  lease::Status status;
  std::vector<Process> clients;  // those that this user can see

  // After a fork, this need not be the process that asked for the lease.
  const Process* holder_of(const lease::InstanceStatus& instance) const;
};

DaemonView inspect_daemon(const std::string& socket);

}  // namespace hugeslab::cli
