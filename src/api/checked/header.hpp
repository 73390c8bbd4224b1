// A checked block lies inside one of the heap's, its carrier:
//
//   | padding to the alignment | Header | the program's bytes | canary | unused |
//
// A header is sealed with a hash of its address and contents, so neither the program's data nor a
// copy of a header passes for one. Whatever finds a fault here aborts with the diagnosis.
#pragma once

#include <atomic>

#include "heap/size_class.hpp"

namespace hugeslab::api::checked {

inline constexpr size_t kCanaryBytes = 16;
inline constexpr size_t kMaxSize = size_t{1} << 55;  // and alignment

class Header {
 public:
  // `offset` is a power of two with room for the header.
  static Header& place(void* carrier, size_t offset, size_t size);

  // The header of a live block with an intact canary. `call` names the caller, for the diagnosis.
  static Header& of(const void* block, const char* call);

  char* block() { return reinterpret_cast<char*>(this + 1); }
  void* carrier() { return block() - offset(); }
  size_t size() const { return size_; }
  size_t offset() const { return size_t{1} << log_offset_; }
  // What the carrier must hold.
  size_t footprint() const { return offset() + size() + kCanaryBytes; }

  // Of two threads that free the block at once, one aborts.
  void mark_freed();
  void poison();
  void expect_poison();

 private:
  enum State : uint64_t { kLive = 0x6c697665, kFreed = 0x66726565 };

  [[noreturn]] static void diagnose(const char* address, const char* call);

  uint64_t seal_for(State state) const;
  // Relaxed: the program orders its own uses of a block.
  bool is(State state) const { return seal_.load(std::memory_order_relaxed) == seal_for(state); }
  void expect_filled(size_t from, size_t to, unsigned char filling, const char* fault);

  std::atomic<uint64_t> seal_;
  uint64_t size_ : 56;
  uint64_t log_offset_ : 8;
};
static_assert(sizeof(Header) == heap::kMinAlignment);

}  // namespace hugeslab::api::checked
