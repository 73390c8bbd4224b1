// jemalloc's mallocx family and its report. A program that links jemalloc would otherwise get
// these from there, and hand our blocks to its heap.
#include <malloc.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>

#include "api/blocks.hpp"
#include "api/checked/extras.hpp"
#include "api/created.hpp"
#include "api/in_force.hpp"
#include "api/sampling.hpp"
#include "api/summary.hpp"
#include "os/no_cancellation.hpp"

using namespace hugeslab;

namespace {

// The other bits of the flags choose a thread cache, and there are none.
constexpr int kLogAlignmentMask = 0x3f;
constexpr int kZeroFlag = 0x40;
constexpr unsigned kArenaShift = 20;  // to one more than its number, or 0 for the thread's

unsigned owner_for(int flags) {
  const unsigned named = static_cast<unsigned>(flags) >> kArenaShift;
  if (named == 0) return api::owners::current;
  return api::created::exists(named - 1) ? named - 1 : 0;
}

size_t alignment_of(int flags) {
  return std::max(size_t{1} << (flags & kLogAlignmentMask), heap::kMinAlignment);
}

// Callers may use all of this, so it is what the family asks for: an early block is then as large
// as nallocx says, too. Zero if no heap could serve the request.
size_t real_size(size_t size, int flags) {
  if (size > PTRDIFF_MAX - heap::kSlabSize || alignment_of(flags) > PTRDIFF_MAX) return 0;
  if (api::kChecked || api::malloc_is_foreign()) return std::max<size_t>(size, 1);
  return heap::rounded_size(size, alignment_of(flags));
}

void* out_of_memory() {
  errno = ENOMEM;
  return nullptr;
}

// Callers mix this family with malloc's, whoever serves that.
size_t usable_size(const void* block) {
  return api::is_foreign(block) ? api::in_force(malloc_usable_size)(const_cast<void*>(block))
                                : api::usable_size(block);
}

// Returns the block's usable size.
size_t zero_from(void* block, size_t offset, int flags) {
  const size_t usable = api::usable_size(block);
  if ((flags & kZeroFlag) != 0 && offset < usable) {
    std::memset(static_cast<char*>(block) + offset, 0, usable - offset);
  }
  return usable;
}

void resize_in_place(void* block, size_t least, size_t most) {
  if constexpr (api::kChecked) {
    api::checked::resize_in_place(block, least);
  } else if (process::Arena* const arena = process::arena_of(block)) {
    const size_t before = api::usable_size(block);
    const process::Call call(arena);
    arena->marks.forget(block, before, most);
    if (!arena->heap.resize(block, most) && least > before) arena->heap.resize(block, least);
    api::note_resize(block, api::usable_size(block), before);
  }
}

void write_stderr(void*, const char* text) {
  const os::NoCancellation no_cancellation;
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, text, std::strlen(text));
}

}  // namespace

extern "C" {

HUGESLAB_EXPORT size_t nallocx(size_t size, int flags) noexcept { return real_size(size, flags); }

HUGESLAB_EXPORT void* mallocx(size_t size, int flags) noexcept {
  size = real_size(size, flags);
  if (size == 0) return out_of_memory();
  const bool zeroed = (flags & kZeroFlag) != 0;
  if (api::malloc_is_foreign()) {
    void* const block = api::allocate_foreign(size, alignment_of(flags));
    return zeroed && block != nullptr ? std::memset(block, 0, size) : block;
  }
  const unsigned owner = owner_for(flags);
  const api::owners::Scope scope(owner);
  if (owner == 0 && !zeroed && (flags & kLogAlignmentMask) == 0) return api::allocate(size);
  return api::allocate({.size = size, .alignment = alignment_of(flags), .zeroed = zeroed});
}

HUGESLAB_EXPORT void* rallocx(void* block, size_t size, int flags) noexcept {
  size = real_size(size, flags);
  if (size == 0) return out_of_memory();
  if (api::is_foreign(block)) {
    // Its realloc can't align, and only it may know where the old bytes end.
    const bool plain = alignment_of(flags) == heap::kMinAlignment && (flags & kZeroFlag) == 0;
    return plain ? api::in_force(realloc)(block, size) : out_of_memory();
  }
  const api::owners::Scope scope(owner_for(flags));
  const size_t before = api::usable_size(block);
  void* const resized = api::reallocate(block, size, alignment_of(flags));
  // A block that stays keeps all its usable bytes, which may be more than were asked for.
  if (resized != nullptr)
    zero_from(resized, resized == block ? before : std::min(size, before), flags);
  return resized;
}

HUGESLAB_EXPORT size_t xallocx(void* block, size_t size, size_t extra, int flags) noexcept {
  const size_t before = usable_size(block);
  if (real_size(size, flags) == 0 || api::is_foreign(block)) return before;
  resize_in_place(block, size, size + std::min(extra, PTRDIFF_MAX - size));
  return zero_from(block, before, flags);
}

HUGESLAB_EXPORT size_t sallocx(const void* block, int) noexcept { return usable_size(block); }

HUGESLAB_EXPORT void dallocx(void* block, int) noexcept { api::release_derived(block); }

HUGESLAB_EXPORT void sdallocx(void* block, size_t size, int flags) noexcept {
  if constexpr (api::kChecked) api::check_size(block, real_size(size, flags));
  api::release_derived(block);
}

using Writer = void (*)(void* context, const char* text);

// Where the report goes by default, if the program sets it. Weak, since programs also define it.
HUGESLAB_EXPORT [[gnu::weak]] Writer malloc_message = nullptr;

// Of jemalloc's options only J, for JSON, matters: the others leave out parts that this lacks.
HUGESLAB_EXPORT void malloc_stats_print(Writer writer, void* context, const char* options) {
  const report::Totals sum = api::summarize();
  const bool json = options != nullptr && std::strchr(options, 'J') != nullptr;
  char text[512];
  std::snprintf(
      text, sizeof text,
      json ? R"({"jemalloc":{"version":"%s-hugeslab","stats":{"allocated":%zu,"active":%zu,)"
             R"("metadata":%zu,"resident":%zu,"mapped":%zu,"retained":0,)"
             R"("cached":%zu,"grown":%zu}}})"
           : "___ Begin hugeslab statistics ___\n"
             "Version: \"%s-hugeslab\"\n"
             "Allocated: %zu, active: %zu, metadata: %zu, resident: %zu, mapped: %zu, retained: 0\n"
             "Cached: %zu, grown: %zu\n"
             "--- End hugeslab statistics ---\n",
      HUGESLAB_VERSION, sum.live_bytes, sum.active_bytes, sum.metadata_bytes, sum.mapped_bytes(),
      sum.mapped_bytes(), sum.cached_bytes, sum.grown_bytes);
  if (writer == nullptr) writer = malloc_message != nullptr ? malloc_message : write_stderr;
  writer(context, text);
}

}  // extern "C"
