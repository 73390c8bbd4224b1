#include "process/membership.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>

#include <bit>

#include "lease/client.hpp"
#include "lease/members.hpp"
#include "os/borrowed_signal.hpp"
#include "os/log.hpp"
#include "os/memory.hpp"
#include "os/no_cancellation.hpp"
#include "os/signals.hpp"
#include "process/arenas.hpp"
#include "process/lock.hpp"
#include "process/shape.hpp"
#include "process/trouble.hpp"

namespace hugeslab::process {
namespace {

using heap::Heap;

static_assert(lease::kMaxMembers == Heap::kMaxMembers);

// For a fork or an allocation, which have a way on without the daemon.
constexpr std::chrono::seconds kShortPatience(1);

// Never a standard stream, which a program that started without one may yet open.
os::Fd duplicate(const os::Fd& file) { return os::Fd(fcntl(file.get(), F_DUPFD_CLOEXEC, 3)); }

Error too_many(const Arena& arena) {
  return Error("shared arena \"" + arena.choice->settings.name + "\" already has its limit of " +
                   std::to_string(Heap::kMaxMembers) + " processes. End one, or use threads.",
               EUSERS);
}

bool bury_dead_of(Heap& heap) {
  const auto open = arenas();
  const auto arena = std::ranges::find(open, &heap, [](Arena* each) { return &each->heap; });
  return arena != open.end() && (*arena)->membership->bury_dead();
}

void on_sigsegv(int, siginfo_t* info, void* context);
constinit os::BorrowedSignal sigsegv(SIGSEGV, on_sigsegv);

void on_sigsegv(int, siginfo_t* info, void* context) {
  const Arena* const arena = info->si_code == SEGV_ACCERR ? pool_arena_of(info->si_addr) : nullptr;
  if (arena == nullptr || !arena->is_shared()) return sigsegv.pass_on(info, context);
  os::die(
      "this child can't write to shared arena \"%s\": a signal handler forked it in the middle of "
      "a call that its parent finishes. Call exec or _exit from that handler, or fork outside it.",
      arena->choice->settings.name.c_str());
}

void make_read_only(const Arena& arena) {
  for (const heap::NodeMemory& part : arena.parts()) {
    if (syscall(SYS_mprotect, part.arena.data(), part.arena.size(), PROT_READ) != 0) {
      os::die("can't keep this child out of a call that its parent finishes: %m");
    }
  }
  sigsegv.borrow([](struct sigaction&) {});
}

}  // namespace

void Arena::open_shared(const Choice& chosen) {
  choice = &chosen;
  note_config_path();
  if (chosen.settings.lock_process) lock_process(chosen.settings);
  marks.attach_to(ranges);
  try {
    membership = new Membership(*this);
  } catch (...) {
    ranges.unreserve();
    throw;
  }
}

Membership::Membership(Arena& arena) : arena_(arena) {
  const lease::Instance instance = lease::share(arena.choice->socket, wish());
  os::Fd kept = duplicate(instance.file);
  kept_ = kept.get();
  if (fstat(instance.file.get(), &file_) != 0) throw_errno("fstat of a shared arena");
  arena.backing = Backing::kReserved;
  arena.page_size = instance.plan.page_size;
  arena.ranges.reserve_at(instance.address, instance.plan, arena.choice->settings.name);
  cpus_ = assign_cpus(arena.parts(), os::read_topology());

  const unsigned number = map_as_member();
  if (number == Heap::kNoMember) throw too_many(arena);
  join(number);
  bury_dead();
  // A child that does not rejoin, as that of a raw system call, must not find its parent's fronts.
  syscall(SYS_madvise, &arena.heap, round_down(sizeof arena.heap, os::page_size()),
          MADV_WIPEONFORK);
  kept.release();
}

void Membership::rejoin() noexcept {
  // The child of a handler that forked here would go on with the same number.
  const os::SignalMask signals = os::change_mask(SIG_BLOCK, os::all_that_may_be_handled());
  unsigned number = Heap::kNoMember;
  try {
    number = map_as_member();
    if (number == Heap::kNoMember) throw too_many(arena_);
  } catch (const std::exception& error) {
    os::log("%s Until then this child shares it slowly, with no cache.", error.what());
    arena_.note_fallback(error.what());
    for (const auto& part : arena_.parts()) os::populate(part.arena.data(), part.arena.size());
  }
  join(number);
  if (Call::is_under_way_on_shared()) make_read_only(arena_);
  os::change_mask(SIG_SETMASK, signals);
}

bool Membership::bury_dead() noexcept {
  uint64_t others = arena_.heap.members();
  if (number_ != Heap::kNoMember) others &= ~(uint64_t{1} << number_);
  if (others == 0) return false;

  const os::NoCancellation no_cancellation;
  const int saved_errno = errno;
  bool buried = false;
  try {
    const os::Fd description = new_description();
    for (; others != 0; others &= others - 1) {
      const unsigned number = std::countr_zero(others);
      if (!lease::borrow_member(description, number)) continue;
      arena_.heap.bury(number);
      lease::return_member(description, number);
      buried = true;
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): another member can do it
  }
  errno = saved_errno;
  return buried;
}

lease::ShareWish Membership::wish() const {
  return {arena_.choice->settings.name, own_layout(arena_.choice->checked), file_.st_ino};
}

// Its number may stand for a file of the program's by now, which must not even be opened.
os::Fd Membership::reopen_kept() const {
  const auto is_ours = [this](int fd) {
    struct stat status = {};
    return fstat(fd, &status) == 0 && status.st_dev == file_.st_dev &&
           status.st_ino == file_.st_ino;
  };
  const int kept = kept_;
  os::Fd description = is_ours(kept) ? os::reopen(kept) : os::Fd();
  return is_ours(description.get()) ? std::move(description) : os::Fd();
}

os::Fd Membership::new_description() {
  if (os::Fd description = reopen_kept()) return description;
  return lease::share(arena_.choice->socket, wish(), kShortPatience).file;
}

// A child's new mapping replaces the inherited one, and with it lets go of its parent's number.
unsigned Membership::map_as_member() {
  const os::Fd description = new_description();
  if (flock(description.get(), LOCK_SH | LOCK_NB) != 0) throw_errno("can't hold a shared arena");
  unsigned number = 0;
  while (number < Heap::kMaxMembers && !lease::become_member(description, number)) ++number;
  arena_.ranges.map_file(description, arena_.choice->settings.name);
  return number;
}

void Membership::join(unsigned number) {
  heap::Shape shape = shared_shape(arena_.parts(), cpus_, arena_.page_size);
  shape.rseq = rseq_;
  shape.member = number_ = number;
  arena_.heap.join(shape);
  arena_.heap.events.on_first = log_trouble;
  arena_.heap.events.on_full = bury_dead_of;
}

}  // namespace hugeslab::process
