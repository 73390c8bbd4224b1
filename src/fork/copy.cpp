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

bool is_unreadable(std::span<char> range) {
  return syscall(SYS_madvise, range.data(), range.size(), MADV_POPULATE_READ) != 0 &&
         errno == EINVAL;
}

}  // namespace

Copy::Copy(Arena& arena) : arena(arena), view(guard_of(arena).view) {
  lay_out();
  if (arena.choice->settings.children == config::Children::kLease) lease_instance();
  map(instance_);
}

Copy::Copy(Arena& arena, const lease::Instance& instance) : arena(arena), view(nullptr) {
  lay_out();
  map(instance);
  // The mark moves with the pages, so at no moment could a child share them.
  if (instance.file && syscall(SYS_madvise, staging_, bytes_, MADV_DONTFORK) != 0) {
    munmap(staging_, bytes_);
    throw_errno("can't keep the instance from children");
  }
}

void Copy::lay_out() {
  for (const heap::NodeMemory& part : arena.parts()) {
    const auto* free_map = arena.heap.nodes()[part_count_]->arena.space.map().words().data();
    const size_t free_map_offset = reinterpret_cast<const char*>(free_map) - part.arena.data();
    parts_[part_count_++] = {part.arena, bytes_, free_map_offset};
    bytes_ += part.arena.size();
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

void Copy::map(const lease::Instance& instance) {
  if (!instance.file) return map_anonymous();
  staging_ = instance.map(arena.ranges.plan(), PROT_READ | PROT_WRITE);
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
  os::use_huge_pages(staging_, bytes_, true);
  for (size_t index = 0; arena.binds_memory && index < part_count_; ++index) {
    const Part& part = parts_[index];
    os::prefer_node(staging_ + part.offset, part.range.size(), arena.parts()[index].id);
  }
}

uint32_t Copy::free_slabs(const Part& part, const char* source, size_t page) {
  const auto* const words =
      reinterpret_cast<const heap::FreeMap::Word*>(source + part.free_map_offset);
  return heap::Space::free_slabs(words, page);
}

// Free slabs stay zero, which is right whether or not the heap has them down as dirty.
void Copy::fill_page(const Part& part, const char* source, size_t page, uint32_t free) const {
  for (uint32_t used = ~free; used != 0; used &= used - 1) {
    const size_t at = page * kHugePage + std::countr_zero(used) * heap::kSlabSize;
    std::memcpy(staging_ + part.offset + at, source + at, heap::kSlabSize);
  }
}

// Stretches of slabs in use, each as long as it can be: memcpy() is faster when it passes the
// cache.
template <class Visit>
void Copy::for_each_used(Visit visit) const {
  for (const Part& part : parts()) {
    const auto is_free = [&](size_t at) {
      const uint32_t free = free_slabs(part, part.range.data(), at / kHugePage);
      return (free >> at % kHugePage / heap::kSlabSize & 1) != 0;
    };
    for (size_t at = 0; at < part.range.size(); at += heap::kSlabSize) {
      const size_t from = at;
      while (at < part.range.size() && !is_free(at)) at += heap::kSlabSize;
      if (at != from) visit(staging_ + part.offset + from, part.range.data() + from, at - from);
    }
  }
}

void Copy::fault_in() const {
  for_each_used([](char* to, const char*, size_t bytes) { os::populate(to, bytes); });
}

bool Copy::fill() const {
  arena.marks.let_read(true);
  const bool readable = std::ranges::none_of(parts(), is_unreadable, &Part::range);
  if (readable) for_each_used(std::memcpy);
  arena.marks.let_read(false);
  return readable;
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
  arena.adopt_copy(!!instance_.file);
  if (instance_.file) keep_from_children(arena, instance_, view != nullptr);
  arena.marks.apply(!instance_.file);
  if (fallback_[0] != '\0') arena.note_fallback(fallback_);
}

}  // namespace hugeslab::fork
