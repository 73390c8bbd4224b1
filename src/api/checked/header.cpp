#include "api/checked/header.hpp"

#include <cstring>

#include "os/log.hpp"
#include "process/arenas.hpp"
#include "process/bootstrap.hpp"

namespace hugeslab::api::checked {
namespace {

// Neither is text, a small number or part of a valid pointer.
constexpr unsigned char kCanary = 0xca;
constexpr unsigned char kPoison = 0xdf;

// The start of a stretch of the heap that reaches `address` and can be read, or null. A wild
// pointer must get its diagnosis, not a SIGSEGV, and growth is mapped only here and there.
const char* readable_from(const char* address) {
  if (process::arena_of(address) != nullptr)
    return address - reinterpret_cast<uintptr_t>(address) % kHugePage;
  return process::bootstrap::contains(address) ? address : nullptr;
}

Header* header_before(const void* block) {
  const auto address = reinterpret_cast<uintptr_t>(block);
  auto* const header = reinterpret_cast<Header*>(address - sizeof(Header));
  const bool possible = address % sizeof(Header) == 0 &&
                        readable_from(reinterpret_cast<const char*>(header)) != nullptr;
  return possible ? header : nullptr;
}

}  // namespace

Header& Header::place(void* carrier, size_t offset, size_t size) {
  Header& header = *(reinterpret_cast<Header*>(static_cast<char*>(carrier) + offset) - 1);
  header.size_ = size;
  header.log_offset_ = std::countr_zero(offset);
  header.seal_.store(header.seal_for(kLive), std::memory_order_relaxed);
  std::memset(header.block() + size, kCanary, kCanaryBytes);
  return header;
}

Header& Header::of(const void* block, const char* call) {
  Header* const header = header_before(block);
  if (header == nullptr || !header->is(kLive)) diagnose(static_cast<const char*>(block), call);
  header->expect_filled(header->size(), header->size() + kCanaryBytes, kCanary, "overflow of");
  return *header;
}

void Header::diagnose(const char* address, const char* call) {
  const void* const pointer = address;
  // Growth that has gone back to the kernel is no longer owned, but the pointer may be from there.
  const auto was_ours = [&](const process::Arena* arena) {
    return arena->heap.node_of(address) != nullptr;
  };
  if (!process::owns(address) && std::ranges::none_of(process::arenas(), was_ours)) {
    os::die("foreign pointer %p passed to %s: it is not from this heap", pointer, call);
  }
  if (Header* const header = header_before(address); header != nullptr && header->is(kFreed)) {
    if (std::strcmp(call, "free") == 0) {
      os::die("double free of block %p (%zu bytes)", pointer, header->size());
    }
    os::die("use after free of block %p (%zu bytes): passed to %s", pointer, header->size(), call);
  }

  // Only the nearest live block below can hold the address.
  const char* place = address - reinterpret_cast<uintptr_t>(address) % sizeof(Header);
  for (const char* floor = place;;) {
    place -= sizeof(Header);
    if (place < floor) floor = readable_from(place);
    if (floor == nullptr) break;
    Header& header = *reinterpret_cast<Header*>(const_cast<char*>(place));
    if (!header.is(kLive)) continue;
    const size_t distance = address - header.block();
    if (distance > header.size()) break;
    os::die("interior pointer %p passed to %s: it is %zu bytes into block %p (%zu bytes)", pointer,
            call, distance, static_cast<void*>(header.block()), header.size());
  }
  os::die(
      "invalid pointer %p passed to %s: its block was freed long ago, or the bytes before it "
      "were overwritten",
      pointer, call);
}

void Header::mark_freed() {
  if (seal_.exchange(seal_for(kFreed), std::memory_order_relaxed) != seal_for(kLive)) {
    diagnose(block(), "free");
  }
}

void Header::poison() { std::memset(block(), kPoison, size() + kCanaryBytes); }

void Header::expect_poison() {
  if (!is(kFreed)) {
    os::die("write after free to block %p: the bytes before it were overwritten",
            static_cast<void*>(block()));
  }
  expect_filled(0, size() + kCanaryBytes, kPoison, "write after free to");
}

// Each step is a bijection, so a change to any one field always breaks the seal.
uint64_t Header::seal_for(State state) const {
  constexpr uint64_t kOdd = 0x9e3779b97f4a7c15;
  const uint64_t fields = uint64_t{log_offset_} << 56 | size();
  return (std::rotl((reinterpret_cast<uintptr_t>(this) + state) * kOdd, 32) ^ fields) * kOdd;
}

void Header::expect_filled(size_t from, size_t to, unsigned char filling, const char* fault) {
  const auto* const bytes = reinterpret_cast<unsigned char*>(block());
  // Each byte equals the next: libc's memcmp is many times faster than a loop here.
  if (bytes[from] == filling && std::memcmp(bytes + from, bytes + from + 1, to - from - 1) == 0) {
    return;
  }
  while (from + 1 < to && bytes[from] == filling) ++from;
  os::die("%s block %p (%zu bytes): byte %zu was overwritten", fault, static_cast<void*>(block()),
          size(), from);
}

}  // namespace hugeslab::api::checked
