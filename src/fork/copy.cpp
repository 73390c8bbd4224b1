#include "fork/copy.hpp"

#include <sys/mman.h>
#include <sys/syscall.h>

#include <bit>
#include <cstdio>
#include <cstring>

#include "os/log.hpp"
#include "os/memory.hpp"
#include "process/backing.hpp"

namespace hugeslab::fork {
namespace {

// EINVAL is also the answer of a kernel that lacks this advice, but that one gives it for no bytes.
bool is_unreadable(std::span<char> range) {
  return madvise(range.data(), range.size(), MADV_POPULATE_READ) != 0 && errno == EINVAL &&
         madvise(range.data(), 0, MADV_POPULATE_READ) == 0;
}

}  // namespace

Copy::Copy(Arena& arena, Method method) : arena(arena), method(method), view(guard_of(arena).view) {
  for (const heap::NodeMemory& part : arena.parts()) {
    if (method != Method::kHandover && is_unreadable(part.arena)) {
      throw Error("part of arena \"" + arena.choice->settings.name +
                  "\" was made unreadable with mprotect, so it can't be copied. Make it readable "
                  "before the fork, or take such memory from mmap.");
    }
    const auto* free_map = arena.heap.nodes()[part_count_]->arena.space.slabs().words().data();
    const size_t free_map_offset = reinterpret_cast<const char*>(free_map) - part.arena.data();
    parts_[part_count_++] = {part.arena, bytes_, free_map_offset};
    bytes_ += part.arena.size();
  }
  if (arena.choice->settings.children == config::Children::kLease) lease_instance();
  if (is_on_instance()) {
    map_instance();
  } else {
    map_anonymous();
  }
}

Copy::~Copy() {
  if (staging_ != nullptr) munmap(staging_, bytes_);
}

// The parent asks, so that a refusal can be the result of fork().
void Copy::lease_instance() {
  const config::Arena& settings = arena.choice->settings;
  try {
    instance_ = process::acquire_for_child(arena);
  } catch (const Error& error) {
    // A reload must not stop a server that is running.
    const bool after_reload = error.code() == ERANGE;
    if (!after_reload && settings.if_unavailable != config::IfUnavailable::kThp) throw;
    os::log("%s The child gets transparent huge pages instead%s.", error.what(),
            after_reload ? "" : ", as if_unavailable allows");
    std::snprintf(fallback_, sizeof fallback_, "%s", error.what());
  }
}

void Copy::map_instance() {
  staging_ = instance_.map(arena.ranges.plan(), PROT_READ | PROT_WRITE);
  if (staging_ == nullptr) throw_errno("can't map the child's instance (raise RLIMIT_AS)");
}

void Copy::map_anonymous() {
  char* const start = os::reserve(bytes_);
  if (start != nullptr) munlock(start, bytes_);  // or mlockall(MCL_FUTURE) would fill all of it
  if (start == nullptr || !os::commit(start, bytes_)) {
    if (start != nullptr) munmap(start, bytes_);
    throw Error("no room for the child's copy of arena \"" + arena.choice->settings.name +
                "\", which takes " + std::to_string(bytes_ / MiB) +
                " MiB of address space. Raise RLIMIT_AS, RLIMIT_DATA or the overcommit limit.");
  }
  staging_ = start;
  os::prefer_huge_pages(staging_, bytes_);
  for (size_t index = 0; arena.binds_memory && index < part_count_; ++index) {
    const Part& part = parts_[index];
    os::prefer_node(staging_ + part.offset, part.range.size(), arena.parts()[index].id);
  }
}

uint32_t Copy::free_slabs(const Part& part, const char* source, size_t page) {
  const auto* const words =
      reinterpret_cast<const heap::FreeMap::Word*>(source + part.free_map_offset);
  return words[page / 2].load() >> page % 2 * heap::kSlabsPerSuperSlab;
}

// Free slabs stay zero, which is right whether or not the heap has them down as dirty.
void Copy::fill_page(const Part& part, const char* source, size_t page, uint32_t free) const {
  for (uint32_t used = ~free; used != 0; used &= used - 1) {
    const size_t at = page * kHugePage + std::countr_zero(used) * heap::kSlabSize;
    std::memcpy(staging_ + part.offset + at, source + at, heap::kSlabSize);
  }
}

// Beside other threads, a block that is live from start to end keeps its slabs, its tag and its
// length meanwhile. So the child finds those, whatever else is torn.
void Copy::fill() const {
  for (const Part& part : parts()) {
    const char* const source = part.range.data();
    for (size_t page = 0; page < part.range.size() / kHugePage; ++page) {
      fill_page(part, source, page, free_slabs(part, source, page));
    }
  }
}

// The child has mapped nothing yet, so the holes that MADV_DONTFORK left are still empty.
bool Copy::install() {
  // Until now the view has kept the parent's lease, even if the parent has exited.
  if (view != nullptr) syscall(SYS_munmap, view, bytes_);
  char* const staging = std::exchange(staging_, nullptr);
  return std::ranges::all_of(parts(), [&](const Part& part) {
    return syscall(SYS_mremap, staging + part.offset, part.range.size(), part.range.size(),
                   MREMAP_MAYMOVE | MREMAP_FIXED, part.range.data()) != -1;
  });
}

void Copy::settle() {
  guard_of(arena).view = nullptr;
  if (method == Method::kBesideThreads) {
    arena.reopen(instance_.file ? &instance_ : nullptr);
  } else {
    if (method == Method::kHandover) arena.heap.recover_after_fork();  // before anything allocates
    arena.adopt_copy(is_on_instance());
  }
  if (instance_.file) keep_from_children(arena, instance_);
  if (fallback_[0] != '\0') arena.note_fallback(fallback_);
}

}  // namespace hugeslab::fork
