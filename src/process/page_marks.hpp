// What a program has asked of single pages of an arena on pool pages, and a child must get too. The
// kernel can't pass it on, since a child's pages are new ones.
#pragma once

#include <sys/mman.h>

#include <atomic>
#include <cstdint>
#include <span>

#include "process/ranges.hpp"

namespace hugeslab::process {

struct PageMark {
  bool operator==(const PageMark&) const = default;
  int protection() const { return flipped_protection ^ (PROT_READ | PROT_WRITE); }
  void set_protection(int protection) {
    flipped_protection = protection ^ (PROT_READ | PROT_WRITE);
  }

  uint8_t flipped_protection = 0;   // by mprotect(); zero is as usual
  bool kept_from_children = false;  // by MADV_DONTFORK
};

// Empty, and free of cost, until the first page is marked. Nothing here allocates.
class PageMarks {
 public:
  void attach_to(const Ranges& ranges) { ranges_ = &ranges; }
  bool empty() const { return marks_ == nullptr; }

  // Those of the pages that a range within one part touches. Empty if there is no memory for them.
  std::span<PageMark> of(const void* start, size_t bytes);

  // For a large block of `usable` bytes that is about to be cut to `kept`, or freed. In glibc's
  // malloc its marks would end with its mapping.
  void forget(void* block, size_t usable, size_t kept = 0);

  // Around a copy, while no other thread runs.
  void let_read(bool all) const;
  // In a child, on its copy. What is kept from it is cleared. Where pages are small, a touch faults
  // too, as it would without pool pages.
  void apply(bool has_small_pages) const;

  // Whether any page has ever been protected.
  std::atomic<bool> has_protected = false;

 private:
  // Each run of pages that are alike in that field, and unlike an unmarked page.
  template <class Field, class Visit>
  void for_each(Field PageMark::* field, Visit visit) const {
    const PageMark* mark = marks_;
    if (mark == nullptr) return;
    for (const heap::NodeMemory& part : ranges_->parts()) {
      for (size_t at = 0; at < part.arena.size();) {
        const size_t from = at;
        const PageMark* const first = mark;
        for (; at < part.arena.size() && mark->*field == first->*field; ++mark) at += kPage;
        if (first->*field != Field{}) visit(part.arena.subspan(from, at - from), *first);
      }
    }
  }

  static constexpr size_t kPage = 4 * KiB;

  const Ranges* ranges_ = nullptr;
  std::atomic<PageMark*> marks_ = nullptr;
};

}  // namespace hugeslab::process
