#include "cli/inspect/inspect.hpp"

#include <fmt/format.h>
#include <sys/uio.h>

#include <algorithm>
#include <sstream>

#include "cli/inspect/procfs.hpp"
#include "lease/client.hpp"
#include "os/file.hpp"

namespace hugeslab::cli {
namespace {

constexpr size_t kMaxMapsBytes = 256 * MiB;

Error unreadable(pid_t pid, int code) {
  if (code == ENOENT || code == ESRCH) {
    return Error(fmt::format("there is no running process {}.", pid), ESRCH);
  }
  const bool denied = code == EPERM || code == EACCES;
  return Error(fmt::format("can't inspect process {}: {}. {}", pid, std::strerror(code),
                           denied ? "It takes what a debugger needs: run this as root, or with "
                                    "CAP_SYS_PTRACE."
                                  : "It may be starting or ending; try again."),
               code);
}

struct AddressSpace {
  pid_t thread;
  std::string maps;
};

// The main thread may have left by pthread_exit, and then only the others have the memory.
AddressSpace find_address_space(pid_t pid) {
  const auto read_maps = [](pid_t thread) {
    return os::read_file(fmt::format("/proc/{}/maps", thread), kMaxMapsBytes);
  };
  const auto maps = read_maps(pid);
  if (!maps) throw unreadable(pid, errno);
  if (!maps->empty()) return {pid, *maps};
  for (const pid_t thread : procfs::ids_in(fmt::format("/proc/{}/task", pid))) {
    if (const auto other = read_maps(thread); other && !other->empty()) return {thread, *other};
  }
  throw unreadable(pid, ESRCH);
}

std::vector<uint64_t> mapped_instances(const std::string& maps) {
  std::vector<uint64_t> inodes;
  std::istringstream lines(maps);
  for (std::string line; std::getline(lines, line);) {
    if (line.find(" /memfd:hugeslab:") == std::string::npos) continue;
    std::string skipped;
    std::istringstream(line) >> skipped >> skipped >> skipped >> skipped >> inodes.emplace_back();
  }
  return inodes;
}

std::string command_of(pid_t pid) {
  std::string command = os::read_file(fmt::format("/proc/{}/comm", pid)).value_or("");
  if (!command.empty()) command.pop_back();
  return command;
}

Target target_of(pid_t pid, const AddressSpace& space, uint64_t block) {
  const auto reader = [pid, thread = space.thread](uint64_t address, void* out, size_t bytes) {
    const iovec local = {out, bytes};
    const iovec remote = {reinterpret_cast<void*>(address), bytes};
    const ssize_t got = process_vm_readv(thread, &local, 1, &remote, 1, 0);
    if (got != static_cast<ssize_t>(bytes)) throw unreadable(pid, got < 0 ? errno : EFAULT);
  };
  return {pid, space.thread, command_of(pid), space.maps, reader, block};
}

Process read_process(const Target& target) {
  const pid_t pid = target.pid;
  Process process = {pid, target.thread, target.command, {}, {}, mapped_instances(target.maps)};
  try {
    report::Report report = report::read(target.reader, target.block);
    process.version = std::move(report.version);
    process.arenas = std::move(report.arenas);
  } catch (const Error& error) {
    if (error.code() != EBADMSG && error.code() != EPROTO) throw;
    throw Error(fmt::format("can't inspect process {}: {}", pid, error.what()), error.code());
  }
  if (process.arenas.empty()) throw unreadable(pid, EAGAIN);
  const auto main = std::ranges::find(process.arenas, true, &report::Arena::serves_malloc);
  if (main != process.arenas.end()) std::rotate(process.arenas.begin(), main, main + 1);
  return process;
}

}  // namespace

Target find_target(pid_t pid) {
  const AddressSpace space = find_address_space(pid);
  if (const auto block = report::find_block(space.maps)) {
    return target_of(procfs::process_of(pid), space, *block);
  }
  const bool loaded = space.maps.find("/libhugeslab") != std::string::npos;
  throw Error(fmt::format("process {} is not on hugeslab. {}", pid,
                          loaded ? "It has loaded the library, but is still starting or has "
                                   "another allocator ahead of it."
                                 : "Start it with `hugeslab run --`, or link it with -lhugeslab."),
              ENODATA);
}

Process inspect(pid_t pid) { return read_process(find_target(pid)); }

Survey inspect_all() {
  Survey survey;
  for (const pid_t pid : procfs::ids_in("/proc")) {
    std::optional<uint64_t> block;
    try {
      const AddressSpace space = find_address_space(pid);
      block = report::find_block(space.maps);
      if (block) survey.processes.push_back(read_process(target_of(pid, space, *block)));
    } catch (const Error& error) {
      // Processes come and go during the scan.
      const bool passing =
          error.code() == ESRCH || error.code() == EFAULT || error.code() == EAGAIN;
      if (block && !passing) survey.problems.emplace_back(error.what());
    }
  }
  return survey;
}

std::vector<Holder> holders_of(uint64_t inode) {
  std::vector<Holder> holders;
  for (const pid_t pid : procfs::ids_in("/proc")) {
    try {
      if (std::ranges::count(mapped_instances(find_address_space(pid).maps), inode) == 0) continue;
    } catch (const Error&) {
      continue;  // gone, or not ours to see
    }
    holders.push_back({pid, command_of(pid)});
  }
  return holders;
}

// The daemon has each pid as its own namespace knows it, so its list only fills the gaps.
std::vector<Holder> holders_of(const lease::InstanceStatus& instance) {
  std::vector<Holder> holders = holders_of(instance.inode);
  for (const pid_t pid : instance.holders) {
    if (holders.size() >= instance.holders.size()) break;
    if (std::ranges::count(holders, pid, &Holder::pid) == 0) holders.push_back({pid, ""});
  }
  return holders;
}

const Process* DaemonView::holder_of(const lease::InstanceStatus& instance) const {
  if (instance.state != "leased") return nullptr;
  const auto holder = std::ranges::find_if(clients, [&](const Process& client) {
    return std::ranges::count(client.instances, instance.inode) > 0;
  });
  return holder != clients.end() ? &*holder : nullptr;
}

DaemonView inspect_daemon(const std::string& socket) {
  DaemonView view = {socket, lease::query(socket, kDaemonPatience), {}};
  bool all_found = true;
  for (const lease::ArenaStatus& arena : view.status.arenas) {
    for (const lease::InstanceStatus& instance : arena.instances) {
      if (instance.state != "leased") continue;
      try {
        view.clients.push_back(inspect(instance.pid));
        all_found &= view.holder_of(instance) != nullptr;
      } catch (const Error&) {
        all_found = false;
      }
    }
  }
  if (!all_found) view.clients = inspect_all().processes;
  return view;
}

}  // namespace hugeslab::cli
