// meson.build links this file with a copy of libgcc's unwinder that nothing else can see. The copy
// that the program shares takes a mutex, and calls malloc under it, once a JIT has registered code.
// Ours has no such code, and finds tables through glibc's lock-free _dl_find_object alone.
#include "profile/unwind.hpp"

#include <unwind.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <span>

#include "os/arch.hpp"
#include "os/find_object.hpp"
#include "os/memory.hpp"
#include "profile/chance.hpp"

HUGESLAB_DEFINE_OUTERMOST_FRAME(hugeslab_outermost_frame);

extern "C" {

[[gnu::visibility("hidden")]] extern char hugeslab_outermost_frame[];

struct Bases {
  void* text;
  void* data;
  void* function;
};
const void* __real__Unwind_Find_FDE(void* address, Bases* bases);

// Where an address has no entry, libgcc reads the code there to look for a signal's return. The
// last "return address" of a coroutine's stack can be anything, so we end the stack instead.
const void* __wrap__Unwind_Find_FDE(void* address, Bases* bases) {
  if (const void* entry = __real__Unwind_Find_FDE(address, bases)) return entry;
  const void* const entry = __real__Unwind_Find_FDE(hugeslab_outermost_frame, bases);
  bases->function = address;
  return entry;
}

}  // extern "C"

namespace hugeslab::profile {
namespace {

// Empty when the allocator is linked into the program.
uintptr_t library_start;
uintptr_t library_bytes;

const link_map* program;

struct Walk {
  // False if that was the last.
  bool add(uintptr_t address) {
    if (address == 0) return false;
    if (depth != 0 || address - library_start >= library_bytes) frames[depth++] = address;
    return depth < capacity;
  }

  uintptr_t* frames;
  size_t capacity;
  size_t depth = 0;
};

_Unwind_Reason_Code visit(_Unwind_Context* context, void* walk) {
  int interrupted = 0;
  const uintptr_t address = _Unwind_GetIPInfo(context, &interrupted);
  // Readers step back from a return address into its call, so a signal's address steps forward.
  return static_cast<Walk*>(walk)->add(address + interrupted) ? _URC_NO_REASON : _URC_END_OF_STACK;
}

#ifdef HUGESLAB_FRAME_RULES

using os::arch::FrameRule;

// libgcc searches and interprets the tables anew for each frame, which would cost a busy server
// several percent. So rules are kept for the next time, by the low bits of the return address.
// A rule's key is of the other bits, and of the object that it was in.
std::atomic<FrameRule> known_rules[32 * KiB];

// After a dlclose, other code may come to the same address. So rules are kept for an object's
// build id and place, and not at all if it has none.
struct Object {
  Object() = default;
  explicit Object(uintptr_t address) {
    dl_find_object found;
    if (_dl_find_object(reinterpret_cast<void*>(address), &found) != 0) return;
    start = reinterpret_cast<uintptr_t>(found.dlfo_map_start);
    bytes = reinterpret_cast<uintptr_t>(found.dlfo_map_end) - start;
    const bool is_permanent = start == library_start || found.dlfo_link_map == program;
    const uint64_t id = is_permanent ? 1 : build_id();
    if (id != 0) identity = scramble(id + start) | 1;
  }

  // Its first bytes, or zero. Linkers put it in the first page, which is sure to be mapped.
  uint64_t build_id() const {
    constexpr size_t kPage = 4 * KiB;
    const auto& file = *reinterpret_cast<const Elf64_Ehdr*>(start);
    const bool is_elf = std::memcmp(file.e_ident, ELFMAG, SELFMAG) == 0;
    if (!is_elf || file.e_phoff + file.e_phnum * sizeof(Elf64_Phdr) > kPage) return 0;
    const auto* const segments = reinterpret_cast<const Elf64_Phdr*>(start + file.e_phoff);
    for (const Elf64_Phdr& segment : std::span(segments, file.e_phnum)) {
      if (segment.p_type != PT_NOTE) continue;
      struct {
        Elf64_Nhdr head;
        char owner[4];
        uint64_t id;
      } note;
      const size_t end = std::min(segment.p_vaddr + segment.p_filesz, kPage);
      for (size_t at = segment.p_vaddr; at + sizeof note <= end;) {
        std::memcpy(&note, reinterpret_cast<const char*>(start + at), sizeof note);
        const bool is_gnus = std::memcmp(note.owner, "GNU", 4) == 0;
        if (is_gnus && note.head.n_type == NT_GNU_BUILD_ID) return note.id;
        at += sizeof note.head + round_up(note.head.n_namesz, 4) + round_up(note.head.n_descsz, 4);
      }
    }
    return 0;
  }

  uintptr_t start = 0;
  uintptr_t bytes = 0;
  uint64_t identity = 0;
};

bool rule_for(uintptr_t call, const Object& object, FrameRule& rule) {
  std::atomic<FrameRule>& known = known_rules[call % std::size(known_rules)];
  const uint64_t key = call / std::size(known_rules) ^ object.identity >> 20;
  rule = known.load(std::memory_order_relaxed);
  if (object.identity != 0 && rule.key == key) return true;
  if (!rule.find(reinterpret_cast<void*>(call))) return false;
  rule.key = key;
  if (object.identity != 0) known.store(rule, std::memory_order_relaxed);
  return true;
}

// From the caller outwards. False if a frame has no rule.
[[gnu::noinline]] bool walk_by_rules(Walk& walk) {
  os::arch::Frame frame(__builtin_frame_address(0));
  for (Object object; walk.add(frame.return_address());) {
    const uintptr_t call = frame.return_address() - 1;
    if (call - object.start >= object.bytes) object = Object(call);
    FrameRule rule;
    if (!rule_for(call, object, rule)) return false;
    if (!frame.step_out(rule)) break;
  }
  return true;
}

void populate_rules() { os::populate(known_rules, sizeof known_rules); }

#else

bool walk_by_rules(Walk&) { return false; }
void populate_rules() {}

#endif

// A program that throws nothing never touches these pages, however long it has run.
int populate_tables(dl_phdr_info* object, size_t, void*) {
  const ElfW(Phdr)* const end = object->dlpi_phdr + object->dlpi_phnum;
  for (const ElfW(Phdr)* index = object->dlpi_phdr; index != end; ++index) {
    if (index->p_type != PT_GNU_EH_FRAME) continue;
    for (const ElfW(Phdr)* segment = object->dlpi_phdr; segment != end; ++segment) {
      if (segment->p_type == PT_LOAD && index->p_vaddr - segment->p_vaddr < segment->p_filesz) {
        os::populate(reinterpret_cast<void*>(object->dlpi_addr + segment->p_vaddr),
                     segment->p_filesz, false);
      }
    }
  }
  return 0;
}

}  // namespace

bool prepare_unwinding(bool populate) {
  dl_find_object self = {};
  if (_dl_find_object == nullptr || _dl_find_object(hugeslab_outermost_frame, &self) != 0 ||
      self.dlfo_eh_frame == nullptr || (self.dlfo_flags & os::kFoundUnderLock) != 0) {
    return false;
  }
  program = _r_debug.r_map;
  if (self.dlfo_link_map->l_name[0] != '\0') {
    library_start = reinterpret_cast<uintptr_t>(self.dlfo_map_start);
    library_bytes = reinterpret_cast<uintptr_t>(self.dlfo_map_end) - library_start;
  }
  if (populate) {
    dl_iterate_phdr(populate_tables, nullptr);
    populate_rules();
  }
  uintptr_t frame = 0;
  Walk walk = {&frame, 1};
  _Unwind_Backtrace(visit, &walk);  // the first one goes through pthread_once
  return true;
}

// NOLINTNEXTLINE(readability-non-const-parameter): Walk writes through it.
size_t unwind(uintptr_t* frames, size_t capacity) {
  Walk walk = {frames, capacity};
  if (!walk_by_rules(walk)) {
    walk.depth = 0;
    _Unwind_Backtrace(visit, &walk);
  }
  return walk.depth;
}

}  // namespace hugeslab::profile
