#include "profile/unwind.hpp"

#include <sys/auxv.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstring>
#include <span>

#include "os/arch/frame.hpp"
#include "os/find_object.hpp"
#include "os/memory.hpp"
#include "profile/chance.hpp"
#include "profile/frame_rule.hpp"
#include "profile/thread_stack.hpp"

namespace hugeslab::profile {
namespace {

using os::arch::Frame;

constexpr size_t kPage = 4 * KiB;  // or a part of one

AddressRange library;  // empty when the allocator is linked into the program
const link_map* program;
uintptr_t vdso;

AddressRange range_of(const dl_find_object& object) {
  return {reinterpret_cast<uintptr_t>(object.dlfo_map_start),
          reinterpret_cast<uintptr_t>(object.dlfo_map_end)};
}

// After a dlclose, other code may come to the same address. So rules are kept for an object's
// build id and place, and not at all if it has none.
struct Object {
  Object() = default;
  explicit Object(uintptr_t address) {
    dl_find_object found;
    if (_dl_find_object(reinterpret_cast<void*>(address), &found) != 0) return;
    range = range_of(found);
    tables = found.dlfo_eh_frame;
    const bool is_permanent = range.start == library.start || found.dlfo_link_map == program;
    const uint64_t id = is_permanent ? 1 : build_id();
    if (id != 0) identity = scramble(id + range.start) | 1;
  }

  // Its first bytes, or zero. Linkers put it in the first page, which is sure to be mapped.
  uint64_t build_id() const {
    const uintptr_t start = range.start;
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

  AddressRange range;
  const void* tables = nullptr;
  uint64_t identity = 0;
};

// Searching and interpreting the tables for each frame would cost a busy server several percent.
// `check` ties a rule to its address and object, also if two threads write the entry at once.
struct KnownRule {
  std::atomic<uint64_t> rule;
  std::atomic<uint64_t> check;
};
KnownRule known_rules[32 * KiB];

// Where the kernel's code for the return from a signal has no tables.
std::optional<FrameRule> signal_rule(uintptr_t pc, const Object& object) {
  if (object.range.start != vdso || !object.range.contains(pc + 7)) return std::nullopt;
  const auto saved = os::arch::saved_by_signal(pc);
  if (!saved) return std::nullopt;
  const auto words = [](uintptr_t offset) { return static_cast<int64_t>(offset / 8); };
  constexpr auto kSp = FrameRule::kSp;
  return FrameRule{kSp, true, words(saved->sp), kSp, words(saved->pc), kSp, words(saved->fp), true};
}

FrameRule rule_at(uintptr_t instruction, const Object& object) {
  KnownRule& known = known_rules[instruction % std::size(known_rules)];
  const auto check_of = [&](uint64_t rule) {
    return scramble(instruction ^ object.identity) ^ rule;
  };
  uint64_t bits = known.rule.load(std::memory_order_relaxed);
  if (object.identity != 0 && known.check.load(std::memory_order_relaxed) == check_of(bits)) {
    return std::bit_cast<FrameRule>(bits);
  }
  std::optional<FrameRule> rule = signal_rule(instruction + 1, object);
  if (!rule) rule = find_frame_rule(object.tables, instruction);
  bits = std::bit_cast<uint64_t>(rule.value_or(FrameRule()));
  if (object.identity != 0) {
    known.rule.store(bits, std::memory_order_relaxed);
    known.check.store(check_of(bits), std::memory_order_relaxed);
  }
  return std::bit_cast<FrameRule>(bits);
}

// Steps from frame to frame. Tables lie where code has switched stacks behind their back, and only
// the kernel knows where a coroutine's stack ends. So beside the thread's own stack, this reads
// just the pages that the allocator's own frames lie in.
class Walk {
 public:
  explicit Walk(Frame frame) : frame_(frame), own_(thread_stack()), in_use_{frame.sp, frame.sp} {
    if (own_.contains(frame.sp)) own_.start = frame.sp;
  }

  uintptr_t pc() const { return frame_.pc; }

  // False at the end of the stack. `is_ours` vouches for the rule.
  bool step_out(FrameRule rule, bool is_ours) {
    if (rule.cfa_base == FrameRule::kNone) return false;
    const auto place = [&](FrameRule::Base base, int64_t words, uintptr_t cfa) {
      return (base == FrameRule::kSp   ? frame_.sp
              : base == FrameRule::kFp ? frame_.fp
                                       : cfa) +
             words * 8;
    };
    Frame caller = {.pc = 0, .sp = place(rule.cfa_base, rule.cfa_offset, 0), .fp = frame_.fp};
    if (is_ours) in_use_.end = UINTPTR_MAX;
    if (rule.cfa_is_saved && !read(caller.sp, caller.sp)) return false;
    if (caller.sp == frame_.sp) return false;
    if (is_ours) in_use_.end = round_up(caller.sp, kPage);
    if (!read(place(rule.pc_base, rule.pc_offset, caller.sp), caller.pc)) return false;
    if (rule.fp_base != FrameRule::kNone &&
        !read(place(rule.fp_base, rule.fp_offset, caller.sp), caller.fp)) {
      return false;
    }
    caller.pc = os::arch::without_signature(caller.pc);
    frame_ = caller;
    return caller.pc != 0;
  }

 private:
  bool read(uintptr_t address, uintptr_t& value) const {
    if (address % 8 != 0 || !(own_.contains(address) || in_use_.contains(address))) return false;
    value = *reinterpret_cast<const uintptr_t*>(address);
    return true;
  }

  Frame frame_;
  AddressRange own_;
  AddressRange in_use_;
};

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
  const uintptr_t here = os::arch::current_frame().pc;
  if (_dl_find_object == nullptr || _dl_find_object(reinterpret_cast<void*>(here), &self) != 0 ||
      (self.dlfo_flags & os::kFoundUnderLock) != 0 || !find_frame_rule(self.dlfo_eh_frame, here)) {
    return false;
  }
  program = _r_debug.r_map;
  vdso = getauxval(AT_SYSINFO_EHDR);
  if (self.dlfo_link_map->l_name[0] != '\0') library = range_of(self);
  prepare_thread_stacks();
  if (populate) {
    dl_iterate_phdr(populate_tables, nullptr);
    os::populate(known_rules, sizeof known_rules);
  }
  return true;
}

[[gnu::noinline]] size_t unwind(uintptr_t* frames, size_t capacity) {
  // Where no address tells: this function, the sampler, its hook, and the slow path that called
  // that.
  constexpr size_t kOwnFrames = 4;
  Walk walk(os::arch::current_frame());
  uintptr_t instruction = walk.pc();
  Object object;
  size_t depth = 0;
  while (depth < capacity) {
    if (!object.range.contains(instruction)) object = Object(instruction);
    const FrameRule rule = rule_at(instruction, object);
    if (!walk.step_out(rule, depth < (library.end != 0 ? 1 : kOwnFrames))) break;
    instruction = rule.is_signal ? walk.pc() : walk.pc() - 1;
    // Readers step back from a return address into its call.
    if (depth != 0 || !library.contains(instruction)) frames[depth++] = instruction + 1;
  }
  return depth;
}

}  // namespace hugeslab::profile
