// Address space that is set aside without being mapped. A mapping counts against RLIMIT_AS even if
// it is inaccessible, so a program that lowered that limit could map nothing more.
//
// Nothing but distance keeps others out of a gap, so each piece is checked as it is taken.
#pragma once

#include <atomic>
#include <cstdint>
#include <span>

#include "os/units.hpp"

namespace hugeslab::os {

// As reserve(), but if possible far from where the kernel and other runtimes put mappings.
char* reserve_apart(size_t bytes);

// All zeros until opened, and then it stands for space that stays reserved. Takes no lock.
class Gap {
 public:
  // Unmaps these whole pages if they are from reserve_apart(), and it found a place apart.
  // The first `shared_bytes` are for take_shared(), and the rest for map().
  void open(std::span<char> reserved, size_t shared_bytes);

  // Commits pages that no other thread maps, huge ones or small. EEXIST: another mapping is there.
  bool map(void* start, size_t bytes, bool huge) const;
  // As decommit(), for what map() gave.
  bool give_back(void* start, size_t bytes) const;

  // Reserves pages for good, for commit(). Several threads may ask for the same ones, at any time.
  bool take_shared(const void* start, size_t bytes);

 private:
  enum class Piece : uint8_t { kUnknown, kSeenEmpty, kReserved };
  static constexpr size_t kPieces = 2048;

  bool take_piece(size_t index);

  std::span<char> shared_;
  size_t piece_bytes_ = 0;  // zero while the space stays reserved
  std::atomic<Piece> pieces_[kPieces] = {};
};

}  // namespace hugeslab::os
