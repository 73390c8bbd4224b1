#include "os/gap.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cerrno>

#include "os/memory.hpp"

namespace hugeslab::os {
namespace {

// Go and V8 pick addresses below 64 TiB, and Java's ZGC below 80. Executables lie above this range,
// and the kernel works down from the top of the address space, or up from a third of it.
constexpr uintptr_t kTiB = 1024 * GiB;
constexpr uintptr_t kFirstApart = 80 * kTiB;
constexpr uintptr_t kEndApart = 85 * kTiB;

// Never falls, so that no two gaps overlap.
std::atomic<size_t> handed_out;

bool is_apart(const void* address) {
  const auto at = reinterpret_cast<uintptr_t>(address);
  return kFirstApart <= at && at < kEndApart;
}

bool map_at(void* start, size_t bytes, int access) {
  void* const mapped =
      mmap(start, bytes, access, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
  if (mapped == MAP_FAILED) return false;
  if (mapped != start) {  // an emulator took the address for a hint
    munmap(mapped, bytes);
    errno = EEXIST;
    return false;
  }
  return true;
}

bool reserve_at(void* start, size_t bytes) {
  if (!map_at(start, bytes, PROT_NONE)) return false;
  madvise(start, bytes, MADV_DONTDUMP);
  return true;
}

bool is_empty(std::span<char> range) {
  for (size_t at = 0; at < range.size(); at += page_size()) {
    if (madvise(&range[at], page_size(), MADV_NORMAL) == 0) return false;
  }
  return true;
}

}  // namespace

char* reserve_apart(size_t bytes) {
  // The start is as random as the library's own address.
  const uintptr_t shift = reinterpret_cast<uintptr_t>(&handed_out) / page_size() * kHugePage;
  const size_t room = round_up(bytes, kHugePage);
  const uintptr_t start = kFirstApart + shift % kTiB + handed_out.fetch_add(room);
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  char* const wanted = reinterpret_cast<char*>(start);
  return start + room <= kEndApart && reserve_at(wanted, bytes) ? wanted : reserve(bytes);
}

void Gap::open(std::span<char> reserved, size_t shared_bytes) {
  if (!is_apart(reserved.data()) || munmap(reserved.data(), reserved.size()) != 0) return;
  shared_ = reserved.first(shared_bytes);
  piece_bytes_ = round_up(shared_bytes / kPieces + 1, 64 * KiB);
}

// A process that has locked its memory gets the pages as soon as they are writable, so huge ones
// must be asked for before that.
bool Gap::map(void* start, size_t bytes, bool huge) const {
  const bool at_once = piece_bytes_ != 0 && !huge;
  if (piece_bytes_ != 0 && !map_at(start, bytes, at_once ? PROT_READ | PROT_WRITE : PROT_NONE))
    return false;
  use_huge_pages(start, bytes, huge);
  if (at_once || commit(start, bytes)) return true;
  give_back(start, bytes);
  errno = ENOMEM;
  return false;
}

bool Gap::give_back(void* start, size_t bytes) const {
  return piece_bytes_ == 0 ? decommit(start, bytes) : munmap(start, bytes) == 0;
}

bool Gap::take_shared(const void* start, size_t bytes) {
  if (piece_bytes_ == 0) return true;
  const size_t offset = static_cast<const char*>(start) - shared_.data();
  for (size_t index = offset / piece_bytes_; index * piece_bytes_ < offset + bytes; ++index) {
    if (pieces_[index] != Piece::kReserved && !take_piece(index)) return false;
  }
  return true;
}

// EEXIST doesn't say whose the mapping is. So a thread marks the piece as seen empty before it maps
// it: whoever finds a mapping, and then no mark, has found a stranger's.
bool Gap::take_piece(size_t index) {
  const size_t offset = index * piece_bytes_;
  const auto piece = shared_.subspan(offset, std::min(piece_bytes_, shared_.size() - offset));
  if (Piece unknown = Piece::kUnknown; pieces_[index] == unknown && is_empty(piece)) {
    pieces_[index].compare_exchange_strong(unknown, Piece::kSeenEmpty);
  }
  if (pieces_[index] == Piece::kUnknown) return false;
  if (!reserve_at(piece.data(), piece.size()) && errno != EEXIST) {
    // A stranger may come before the next attempt.
    Piece seen_empty = Piece::kSeenEmpty;
    pieces_[index].compare_exchange_strong(seen_empty, Piece::kUnknown);
    return false;
  }
  pieces_[index] = Piece::kReserved;
  return true;
}

}  // namespace hugeslab::os
