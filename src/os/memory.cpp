#include "os/memory.hpp"

#include <linux/mempolicy.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>

namespace hugeslab::os {
namespace {

struct Pages {
  Pages(void* first_byte, size_t length) {
    const auto address = reinterpret_cast<uintptr_t>(first_byte);
    start = static_cast<char*>(first_byte) - address % page_size();
    bytes = round_up(address % page_size() + length, page_size());
  }
  char* start;
  size_t bytes;
};

// Without MAP_NORESERVE, so that commit() refuses what the kernel would refuse glibc.
void* map_nothing(void* start, size_t bytes, int flags) {
  void* mapped = mmap(start, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  madvise(mapped, bytes, MADV_DONTDUMP);
  return mapped;
}

}  // namespace

size_t page_size() { return getpagesize(); }

char* reserve(size_t bytes) {
  auto* mapped = static_cast<char*>(map_nothing(nullptr, bytes + kHugePage, 0));
  if (mapped == nullptr) return nullptr;
  const size_t lead = -reinterpret_cast<uintptr_t>(mapped) % kHugePage;
  if (lead != 0) munmap(mapped, lead);
  munmap(mapped + lead + bytes, kHugePage - lead);
  return mapped + lead;
}

bool commit(void* start, size_t bytes) {
  const Pages pages(start, bytes);
  if (mprotect(pages.start, pages.bytes, PROT_READ | PROT_WRITE) != 0) return false;
  madvise(pages.start, pages.bytes, MADV_DODUMP);
  return true;
}

bool make_readable(void* start, size_t bytes) {
  const Pages pages(start, bytes);
  return mprotect(pages.start, pages.bytes, PROT_READ) == 0;
}

bool discard(void* start, size_t bytes) { return madvise(start, bytes, MADV_DONTNEED) == 0; }

bool decommit(void* start, size_t bytes) { return map_nothing(start, bytes, MAP_FIXED) != nullptr; }

bool abandon(void* start, size_t bytes) { return madvise(start, bytes, MADV_FREE) == 0; }

void use_huge_pages(void* start, size_t bytes, bool huge) {
  madvise(start, bytes, huge ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
}

bool prefer_node(void* start, size_t bytes, unsigned node) {
  constexpr unsigned kBits = 8 * sizeof(long);
  unsigned long mask[kMaxNodes / kBits] = {};
  mask[node / kBits] = 1UL << (node % kBits);
  const Pages pages(start, bytes);
  return syscall(SYS_mbind, pages.start, pages.bytes, MPOL_PREFERRED, mask, kMaxNodes + 1, 0) == 0;
}

bool populate(void* start, size_t bytes, bool for_write) {
  const Pages pages(start, bytes);
  const int advice = for_write ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;
  return TEMP_FAILURE_RETRY(madvise(pages.start, pages.bytes, advice)) == 0;
}

}  // namespace hugeslab::os
