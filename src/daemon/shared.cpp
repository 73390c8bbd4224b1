#include "daemon/shared.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <bit>
#include <filesystem>
#include <memory>
#include <random>

#include "daemon/log.hpp"
#include "process/shape.hpp"

namespace hugeslab::daemon {
namespace {

namespace fs = std::filesystem;

// From 102 to 110 TiB of 128, and likewise in a smaller or larger address space. That is above any
// executable and the sanitizers' heaps, and below where the kernel starts placing mappings.
std::pair<uintptr_t, uintptr_t> addresses_to_share() {
  const uintptr_t step =
      std::bit_ceil(reinterpret_cast<uintptr_t>(__builtin_frame_address(0))) / 128;
  return {102 * step, 110 * step};
}

// Random, so that the arenas of two daemons are unlikely to meet.
char* map_apart(const os::Fd& file, size_t bytes, const Slots& others) {
  constexpr int kAttempts = 1000;
  const auto [first, end] = addresses_to_share();
  std::random_device random;
  for (int attempt = 0; attempt < kAttempts && bytes <= end - first; ++attempt) {
    const uintptr_t start =
        round_down(std::uniform_int_distribution(first, end - bytes)(random), GiB);
    const auto overlaps = [&](const Slot& other) {
      const lease::Sharing& sharing = other.facts.sharing;
      return sharing && start < sharing.address + other.facts.plan.bytes() &&
             sharing.address < start + bytes;
    };
    if (std::ranges::any_of(others, overlaps)) continue;
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    void* const mapped = mmap(reinterpret_cast<void*>(start), bytes, PROT_READ | PROT_WRITE,
                              MAP_SHARED | MAP_FIXED_NOREPLACE, file.get(), 0);
    if (mapped != MAP_FAILED) return static_cast<char*>(mapped);
    if (errno != EEXIST) throw_errno("hugeslabd can't map a shared arena");
  }
  throw Error(fmt::format("the shared arenas do not fit in their {} of address space. Make them "
                          "smaller.",
                          config::format_size(end - first)),
              ENOMEM);
}

// Processes come and go meanwhile, so an error merely ends the list.
std::vector<fs::path> list(const fs::path& folder) {
  std::vector<fs::path> paths;
  std::error_code error;
  for (fs::directory_iterator each(folder, error); each != end(each); each.increment(error)) {
    paths.push_back(each->path());
  }
  return paths;
}

// O_PATH first, since opening a stranger's file may block or have effects. The name counts too:
// inode numbers wrap around, and a user may hold a lease of another arena.
os::Fd open_if_it_is(const fs::path& link, const std::string& arena,
                     const lease::InstanceStatus& facts) {
  const auto has_the_name = [&](const fs::path& of) {
    std::error_code error;
    return fs::read_symlink(of, error) == "/memfd:hugeslab:" + arena + " (deleted)";
  };
  if (!has_the_name(link)) return {};
  const os::Fd path(open(link.c_str(), O_PATH | O_CLOEXEC));
  struct stat status = {};
  if (fstat(path.get(), &status) != 0 || status.st_dev != device_of(facts) ||
      status.st_ino != facts.inode || status.st_uid != geteuid() ||
      !has_the_name(fmt::format("/proc/self/fd/{}", path.get()))) {
    return {};
  }
  return os::reopen(path.get());
}

void require_layout(const lease::ShareWish& wish, const lease::Layout& built) {
  if (wish.layout.version == built.version && wish.layout.checked == built.checked) return;
  const auto describe = [](const lease::Layout& layout) {
    return fmt::format("{}hugeslab {} (layout {})", layout.checked ? "the checked " : "",
                       layout.release, layout.version);
  };
  throw Error(fmt::format("this program has {}, and shared arena \"{}\" is laid out for {}. Give "
                          "the daemon and all who share it one release and one kind of library.",
                          describe(wish.layout), wish.arena, describe(built)),
              EPROTONOSUPPORT);
}

}  // namespace

void require_own_layout(const lease::ShareWish& wish) {
  require_layout(wish, process::own_layout(wish.layout.checked));
}

void require_same_instance(const lease::ShareWish& wish, const Slot* held) {
  if (wish.inode == 0 || (held != nullptr && held->facts.inode == wish.inode)) return;
  throw Error(fmt::format("hugeslabd does not know this instance of arena \"{}\". Restart the "
                          "processes that share it.",
                          wish.arena),
              ESTALE);
}

void format_shared(Slot& slot, const Slots& others, const lease::Layout& layout) {
  const config::Plan& plan = slot.facts.plan;
  char* const start = map_apart(slot.file, plan.bytes(), others);
  const auto unmap = [&](char* mapped) { munmap(mapped, plan.bytes()); };
  const std::unique_ptr<char, decltype(unmap)> mapping(start, unmap);
  const auto parts = process::back_to_back(start, plan);
  const auto cpus = process::assign_cpus(parts, os::read_topology());
  std::make_unique<heap::Heap>()->build(process::shared_shape(parts, cpus, plan.page_size));
  slot.facts.sharing = {reinterpret_cast<uintptr_t>(start), layout};
}

lease::Instance join(const Slot& slot, const Peer& peer, const lease::ShareWish& wish) {
  require_layout(wish, slot.facts.sharing.layout);
  if (!slot.file) {
    throw Error(
        fmt::format("shared arena \"{}\" is still in use, but hugeslabd lost its file when "
                    "it was stopped, and may not look into the processes that hold it. End those, "
                    "or restart it as root, or in a unit with ExecStartPre=-+hugeslabd --recover.",
                    wish.arena),
        EBUSY);
  }
  os::Fd file = slot.open_for_client();
  log(LOG_INFO, "arena \"{}\": shared with pid {} (user {})", slot.arena, peer.pid, peer.user());
  return {.file = std::move(file), .plan = slot.facts.plan, .address = slot.facts.sharing.address};
}

// A holder may have closed its descriptor, and only root may follow its mappings.
os::Fd recover_file(const std::string& arena, const lease::InstanceStatus& facts) {
  for (const char* folder : {"fd", "map_files"}) {
    for (const fs::path& process : list("/proc")) {
      for (const fs::path& link : list(process / folder)) {
        if (os::Fd file = open_if_it_is(link, arena, facts)) return file;
      }
    }
  }
  return {};
}

void recover_into_store(const lease::Status& on_record, Supervisor& supervisor) {
  for (const lease::ArenaStatus& arena : on_record.arenas) {
    for (const lease::InstanceStatus& facts : arena.instances) {
      const os::Fd file =
          facts.sharing && is_locked(facts) ? recover_file(arena.name, facts) : os::Fd();
      if (!file) continue;
      supervisor.forget(file);  // after a restart it is there already, and would be there twice
      supervisor.store(file);
    }
  }
}

}  // namespace hugeslab::daemon
