// The formats are those of DWARF's "Call Frame Information" and the LSB's "Exception Frames". The
// linker has checked each entry's length, but not the instructions in it.
#include "profile/frame_rule.hpp"

#include <algorithm>
#include <cstring>
#include <span>
#include <string_view>

#include "os/arch/frame.hpp"

namespace hugeslab::profile {
namespace {

using enum FrameRule::Base;

// Past its end it gives zeros, and has failed.
class Bytes {
 public:
  Bytes(const uint8_t* start, size_t size) : next_(start), left_(size) {}

  // What follows its length.
  static Bytes of_entry(const uint8_t* entry) {
    const auto length = Bytes(entry, 4).fixed<int32_t>();
    return {entry + 4, static_cast<size_t>(std::max(length, 0))};
  }

  const uint8_t* position() const { return next_; }
  bool is_empty() const { return left_ == 0; }
  bool has_failed() const { return failed_; }
  void fail() {
    failed_ = true;
    left_ = 0;
  }

  Bytes take(size_t size) {
    if (size > left_) fail();
    const Bytes taken(next_, std::min(size, left_));
    next_ += taken.left_;
    left_ -= taken.left_;
    return taken;
  }

  template <class T>
  T fixed() {
    T value = 0;
    if (const Bytes taken = take(sizeof value); !taken.is_empty()) {
      std::memcpy(&value, taken.next_, sizeof value);
    }
    return value;
  }

  // LEB128. A negative number wraps around.
  uint64_t number(bool is_signed = false) {
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 56; shift += 7) {
      const uint64_t byte = fixed<uint8_t>();
      value |= (byte & 0x7f) << shift;
      if (byte < 0x80) return is_signed ? value - ((byte & 0x40) << 1 << shift) : value;
    }
    fail();
    return 0;
  }
  uint64_t signed_number() { return number(true); }

  // Of a DW_EH_PE encoding, only the width matters here.
  uint64_t encoded(uint8_t encoding) {
    if ((encoding & 7) == 3) return fixed<uint32_t>();
    if ((encoding & 3) != 0) fail();
    return fixed<uint64_t>();
  }

  std::string_view text() {
    const auto* const start = reinterpret_cast<const char*>(next_);
    size_t length = 0;
    while (fixed<uint8_t>() != 0) ++length;
    return {start, length};
  }

 private:
  const uint8_t* next_;
  size_t left_;
  bool failed_ = false;
};

// A CIE: what the entries of many functions have in common.
struct Common {
  explicit Common(const uint8_t* entry) : instructions(Bytes::of_entry(entry)) {
    Bytes& in = instructions;
    in.fixed<uint32_t>();
    const auto version = in.fixed<uint8_t>();
    const std::string_view letters = in.text();
    code_factor = in.number();
    data_factor = in.signed_number();
    pc_column = version == 1 ? in.fixed<uint8_t>() : in.number();
    if (version > 3 || !letters.starts_with('z')) in.fail();
    Bytes data = in.take(in.number());
    for (const char letter : letters) {
      if (letter == 'R') encoding = data.fixed<uint8_t>();
      if (letter == 'L') data.fixed<uint8_t>();
      if (letter == 'P') data.encoded(data.fixed<uint8_t>());
      if (letter == 'S') is_signal = true;
    }
    if (data.has_failed()) in.fail();
  }

  Bytes instructions;
  uint64_t code_factor = 0;
  uint64_t data_factor = 0;
  uint64_t pc_column = 0;
  uint8_t encoding = 0;
  bool is_signal = false;
};

FrameRule::Base base_of(uint64_t column) {
  return column == os::arch::kSpColumn ? kSp : column == os::arch::kFpColumn ? kFp : kNone;
}

// Without a base, a place that can't be followed.
struct Place {
  // Compilers and signal frames need only "register + offset", and what lies there.
  static Place of_expression(Bytes in) {
    constexpr uint8_t kDeref = 0x06, kFirstRegister = 0x70;
    const FrameRule::Base base = base_of(in.fixed<uint8_t>() - kFirstRegister);
    Place place = {base, in.signed_number()};
    if (!in.is_empty()) place.is_indirect = true;
    const bool known = (in.is_empty() || in.fixed<uint8_t>() == kDeref) && in.is_empty();
    return known && !in.has_failed() ? place : Place();
  }

  FrameRule::Base base = kNone;
  uint64_t offset = 0;
  bool is_indirect = false;
};

// Runs the instructions as far as one address, and follows three columns of their table.
class Machine {
 public:
  Machine(const Common& common, uint64_t into_function) : common_(common), left_(into_function) {}

  std::optional<FrameRule> run(Bytes instructions) {
    if (!execute(common_.instructions)) return std::nullopt;
    initial_ = row_;
    return execute(instructions) ? rule() : std::nullopt;
  }

 private:
  struct Row {
    Place cfa;
    std::optional<Place> pc;  // nothing: it is in its register
    std::optional<Place> fp;
  };

  // DW_CFA_*. The first three have an operand in their low six bits.
  // clang-format off
  enum Code : uint8_t {
    kAdvance = 0x40, kOffset = 0x80, kRestore = 0xc0,
    kNop = 0, kAdvance1 = 2, kAdvance2, kAdvance4, kOffsetExtended, kRestoreExtended, kUndefined,
    kSameValue, kRegister, kRememberState, kRestoreState, kDefCfa, kDefCfaRegister, kDefCfaOffset,
    kDefCfaExpression, kExpression, kOffsetExtendedSf, kDefCfaSf, kDefCfaOffsetSf, kValOffset,
    kValOffsetSf, kValExpression, kNegateRaState = 0x2d, kArgsSize,
  };
  // clang-format on

  bool execute(Bytes in) {
    while (!in.is_empty() && !has_arrived_) step(in);
    return !in.has_failed();
  }

  void step(Bytes& in) {
    const auto byte = in.fixed<uint8_t>();
    const uint8_t code = byte >= kAdvance ? byte & kRestore : byte;
    const uint64_t factor = common_.data_factor;
    const auto operand = [&] { return byte >= kAdvance ? byte - code : in.number(); };
    switch (code) {
      case kNop:
      case kNegateRaState:
        return;
      case kArgsSize:
        in.number();
        return;
      case kAdvance:
        return advance(operand());
      case kAdvance1:
        return advance(in.fixed<uint8_t>());
      case kAdvance2:
        return advance(in.fixed<uint16_t>());
      case kAdvance4:
        return advance(in.fixed<uint32_t>());
      case kRememberState:
        if (remembered_count_ == std::size(remembered_)) return in.fail();
        remembered_[remembered_count_++] = row_;
        return;
      case kRestoreState:
        if (remembered_count_ == 0) return in.fail();
        row_ = remembered_[--remembered_count_];
        return;
      case kDefCfa:
        row_.cfa = {base_of(in.number()), in.number()};
        return;
      case kDefCfaSf:
        row_.cfa = {base_of(in.number()), in.signed_number() * factor};
        return;
      case kDefCfaRegister:
        row_.cfa = {base_of(in.number()), row_.cfa.offset};
        return;
      case kDefCfaOffset:
        row_.cfa.offset = in.number();
        return;
      case kDefCfaOffsetSf:
        row_.cfa.offset = in.signed_number() * factor;
        return;
      case kDefCfaExpression:
        row_.cfa = Place::of_expression(in.take(in.number()));
        return;
      default:
        return set_column(code, operand(), in);
    }
  }

  void advance(uint64_t units) {
    has_arrived_ = __builtin_sub_overflow(left_, units * common_.code_factor, &left_);
  }

  void set_column(uint8_t code, uint64_t column, Bytes& in) {
    const bool is_pc = column == common_.pc_column;
    std::optional<Place> place = Place();
    switch (code) {
      case kOffset:
      case kOffsetExtended:
      case kOffsetExtendedSf:
        place = {kCfa, in.number(code == kOffsetExtendedSf) * common_.data_factor};
        break;
      case kExpression:
        place = Place::of_expression(in.take(in.number()));
        break;
      case kRestore:
      case kRestoreExtended:
        place = is_pc ? initial_.pc : initial_.fp;
        break;
      case kSameValue:
        place.reset();
        break;
      case kUndefined:
        break;
      case kRegister:
      case kValOffset:
      case kValOffsetSf:
        in.number();
        break;
      case kValExpression:
        in.take(in.number());
        break;
      default:
        return in.fail();
    }
    if (is_pc) row_.pc = place;
    if (column == os::arch::kFpColumn) row_.fp = place;
  }

  std::optional<FrameRule> rule() const {
    const auto can_follow = [](const Place& place) {
      return place.base != kNone && !place.is_indirect;
    };
    if (!row_.pc || !can_follow(*row_.pc) || (row_.fp && !can_follow(*row_.fp)))
      return std::nullopt;
    const auto words = [](const Place& place) { return static_cast<int64_t>(place.offset) / 8; };
    const auto fits = [](int64_t words, const Place& place) {
      return static_cast<uint64_t>(words) * 8 == place.offset;
    };
    const Place fp = row_.fp.value_or(Place());
    const FrameRule rule = {row_.cfa.base, row_.cfa.is_indirect, words(row_.cfa),
                            row_.pc->base, words(*row_.pc),      fp.base,
                            words(fp),     common_.is_signal};
    const bool whole = fits(rule.cfa_offset, row_.cfa) && fits(rule.pc_offset, *row_.pc) &&
                       fits(rule.fp_offset, fp);
    return whole ? std::optional(rule) : std::nullopt;
  }

  const Common& common_;
  uint64_t left_;  // bytes of code before the address
  bool has_arrived_ = false;
  Row row_;
  Row initial_;
  Row remembered_[3];
  size_t remembered_count_ = 0;
};

// The head of .eh_frame_hdr, as every linker writes it.
struct Index {
  static constexpr uint8_t kFormat[] = {1, 0x1b, 0x03, 0x3b};
  struct Entry {
    int32_t function;  // both from the index's start
    int32_t description;
  };

  uint8_t format[4];
  int32_t frames;
  uint32_t count;
};

}  // namespace

std::optional<FrameRule> find_frame_rule(const void* start, uintptr_t address) {
  const auto* const index = static_cast<const Index*>(start);
  if (index == nullptr || !std::ranges::equal(index->format, Index::kFormat)) return std::nullopt;
  const std::span entries(reinterpret_cast<const Index::Entry*>(index + 1), index->count);
  const auto distance = static_cast<int64_t>(address - reinterpret_cast<uintptr_t>(index));
  const auto after = std::ranges::upper_bound(entries, distance, {}, &Index::Entry::function);
  if (after == entries.begin()) return std::nullopt;
  const uint64_t into_function = distance - after[-1].function;

  Bytes in = Bytes::of_entry(static_cast<const uint8_t*>(start) + after[-1].description);
  const uint8_t* const field = in.position();
  const auto back_to_common = in.fixed<uint32_t>();
  if (back_to_common == 0) return std::nullopt;
  const Common common(field - back_to_common);
  in.encoded(common.encoding);
  if (into_function >= in.encoded(common.encoding)) return std::nullopt;
  in.take(in.number());
  return Machine(common, into_function).run(in);
}

}  // namespace hugeslab::profile
