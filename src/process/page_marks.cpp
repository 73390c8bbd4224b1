#include "process/page_marks.hpp"

#include <sys/syscall.h>

#include <algorithm>

namespace hugeslab::process {
namespace {

// A bare system call: ours would mark the pages, and another library's may allocate.
void protect(std::span<char> range, int protection) {
  syscall(SYS_mprotect, range.data(), range.size(), protection);
}

}  // namespace

std::span<PageMark> PageMarks::of(const void* start, size_t bytes) {
  if (empty()) {
    const size_t size = ranges_->bytes() / kPage * sizeof(PageMark);
    void* const table =
        mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (table == MAP_FAILED) return {};
    PageMark* none = nullptr;
    if (!marks_.compare_exchange_strong(none, static_cast<PageMark*>(table))) munmap(table, size);
  }
  PageMark* marks = marks_;
  for (const heap::NodeMemory& part : ranges_->parts()) {
    const size_t offset =
        reinterpret_cast<uintptr_t>(start) - reinterpret_cast<uintptr_t>(part.arena.data());
    if (offset < part.arena.size()) {
      const size_t end = offset + std::min(bytes, part.arena.size() - offset);
      return {marks + offset / kPage, marks + round_up(end, kPage) / kPage};
    }
    marks += part.arena.size() / kPage;
  }
  return {};
}

void PageMarks::forget(void* block, size_t usable, size_t kept) {
  if (empty() || usable <= heap::kMaxSmall || kept >= usable) return;
  // The block need not start or end with a page, but it shares none.
  const auto first = reinterpret_cast<uintptr_t>(block);
  const uintptr_t from = kept == 0 ? round_down(first, kPage) : round_up(first + kept, kPage);
  const size_t bytes = round_up(first + usable, kPage) - from;
  void* const start = reinterpret_cast<void*>(from);
  const auto marks = of(start, bytes);
  if (std::ranges::all_of(marks, [](PageMark mark) { return mark == PageMark{}; })) return;
  std::ranges::fill(marks, PageMark{});
  const int saved_errno = errno;
  syscall(SYS_mprotect, start, bytes, PROT_READ | PROT_WRITE);
  errno = saved_errno;
}

void PageMarks::let_read(bool all) const {
  if (!has_protected) return;
  for_each(&PageMark::flipped_protection, [&](std::span<char> range, PageMark mark) {
    if ((mark.protection() & PROT_READ) == 0)
      protect(range, mark.protection() | (all ? PROT_READ : 0));
  });
}

void PageMarks::apply(bool has_small_pages) const {
  for_each(&PageMark::kept_from_children,
           [](std::span<char> range, PageMark) { std::ranges::fill(range, 0); });
  for_each(&PageMark::flipped_protection,
           [](std::span<char> range, PageMark mark) { protect(range, mark.protection()); });
  if (!has_small_pages) return;
  for_each(&PageMark::kept_from_children,
           [](std::span<char> range, PageMark) { protect(range, PROT_NONE); });
}

}  // namespace hugeslab::process
