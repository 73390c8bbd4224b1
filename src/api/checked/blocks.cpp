// blocks.hpp for the checked library: the same heap, with every block wrapped as in header.hpp.
#include "api/blocks.hpp"

#include <cerrno>
#include <cstring>
#include <new>

#include "api/checked/extras.hpp"
#include "api/checked/quarantine.hpp"
#include "api/in_force.hpp"
#include "api/new_failure.hpp"
#include "api/sampling.hpp"
#include "api/startup.hpp"
#include "os/log.hpp"
#include "process/bootstrap.hpp"

// From the linker: where this library starts, and where its code ends.
extern "C" [[gnu::visibility("hidden")]] const char __ehdr_start[], __etext[];

namespace hugeslab::api {

using checked::Header;
using checked::kCanaryBytes;
using checked::kMaxSize;
using checked::Quarantine;

namespace {

// Up to this size realloc always moves a block, which shows who kept the old pointer. Beyond it,
// that would make growing in small steps quadratic.
constexpr size_t kAlwaysMove = KiB;

void* allocate_carrier(const heap::Request& request, process::Arena* arena) {
  const auto attempt = [&] {
    return arena != nullptr ? arena->heap.allocate(request) : allocate_for_malloc(request);
  };
  void* carrier = attempt();
  if (carrier == nullptr) {  // what the program has freed must not count against its cap
    checked::empty_quarantines();
    carrier = attempt();
  }
  if (carrier == nullptr && may_exceed_arena) {
    return process::bootstrap::allocate(request.size, request.alignment);
  }
  // What a process held back of a shared arena would die with it, or be freed by its child too.
  process::Arena* const owner = process::arena_of(carrier);
  if (owner != nullptr && !owner->is_shared()) Quarantine::open(*owner);
  return carrier;
}

void retire(Header& header) {
  note_release(header.block());
  header.mark_freed();
  const process::Arena* const arena = process::arena_of(&header);
  Quarantine* const quarantine = arena != nullptr ? Quarantine::of(*arena) : nullptr;
  if (quarantine == nullptr || !quarantine->admit(header)) process::release(header.carrier());
}

void set_size(Header& header, size_t size) {
  const size_t before = header.size();
  note_resize(Header::place(header.carrier(), header.offset(), size).block(), size, before);
}

// Whether the carrier can be made to hold that size without much waste.
bool resize_carrier(Header& header, size_t size) noexcept {
  process::Arena* const arena = process::arena_of(&header);
  const process::Call call(arena);
  return arena != nullptr && size <= kMaxSize &&
         arena->heap.resize(header.carrier(), header.offset() + size + kCanaryBytes);
}

template <class... Options>
bool new_is_ours() {
  using New = void* (*)(size_t, Options...);
  return std::ranges::all_of(std::array<New, 2>{operator new, operator new[]}, [](New function) {
    const auto* const code = reinterpret_cast<const char*>(function);
    return std::less()(+__ehdr_start, code) && std::less()(code, +__etext);
  });
}

}  // namespace

void* allocate(const heap::Request& request, process::Arena* arena) noexcept {
  const process::Call call(arena);
  heap::Request wrapped = request;
  wrapped.alignment = std::max(request.alignment, sizeof(Header));
  wrapped.size = wrapped.alignment + request.size + kCanaryBytes;
  const bool possible = request.size <= kMaxSize && request.alignment <= kMaxSize;
  void* const carrier = possible ? allocate_carrier(wrapped, arena) : nullptr;
  void* block = carrier != nullptr ? Header::place(carrier, wrapped.alignment, request.size).block()
                                   : nullptr;
  note_allocation(block, request.size);
  block = assign_owner(block, arena);
  if (block == nullptr) errno = ENOMEM;
  return block;
}

void* allocate_slowly(size_t size) noexcept { return allocate({.size = size}); }

void* allocate_aligned_slowly(size_t size, size_t alignment) noexcept {
  return allocate({.size = size, .alignment = std::max(alignment, heap::kMinAlignment)});
}

void release_slowly(void* block) noexcept {
  if (block != nullptr) retire(Header::of(block, "free"));
}

// No more than was asked for, so that a program which uses all of it still misses the canary.
size_t usable_size_slowly(const void* block) noexcept {
  return Header::of(block, "malloc_usable_size").size();
}

void check_size(const void* block, size_t size) noexcept {
  // A program's own operator new may ask malloc for more, or get its memory elsewhere.
  using std::align_val_t, std::nothrow_t;
  const bool comparable = new_is_ours<>() && new_is_ours<align_val_t>() &&
                          new_is_ours<const nothrow_t&>() &&
                          new_is_ours<align_val_t, const nothrow_t&>();
  if (block == nullptr || !comparable || is_foreign(block)) return;
  if (const size_t actual = Header::of(block, "free").size(); actual != size) {
    os::die("wrong size for block %p (%zu bytes): freed as %zu bytes", block, actual, size);
  }
}

void* reallocate(void* block, size_t size, size_t alignment) noexcept {
  const process::Call call(process::arena_of(block));
  Header& header = Header::of(block, "realloc");
  const size_t before = header.size();
  const bool aligned = reinterpret_cast<uintptr_t>(block) % alignment == 0;
  if (!aligned || size <= kAlwaysMove || !resize_carrier(header, size)) {
    const int saved_errno = errno;
    const size_t headroom = size > before ? before / 4 : 0;
    if (void* const moved = allocate({.size = size, .alignment = alignment, .headroom = headroom},
                                     process::arena_of(block))) {
      std::memcpy(moved, block, std::min(size, before));
      retire(header);
      return moved;
    }
    if (size > before || !aligned) return nullptr;
    errno = saved_errno;  // shrinking works even in a full arena
  }
  set_size(header, size);
  return block;
}

bool checked::resize_in_place(void* block, size_t size) noexcept {
  Header& header = Header::of(block, "xallocx");
  const bool fits = resize_carrier(header, size) || size <= header.size();
  if (fits) set_size(header, size);
  return fits;
}

}  // namespace hugeslab::api
