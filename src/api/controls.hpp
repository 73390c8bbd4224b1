// The names that mallctl answers. controls.cpp has the answers, and mallctl.cpp finds them.
#pragma once

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <span>
#include <string_view>

namespace hugeslab::api::controls {

inline constexpr size_t kAllArenas = 4096;        // MALLCTL_ARENAS_ALL
inline constexpr size_t kDestroyedArenas = 4097;  // MALLCTL_ARENAS_DESTROYED
inline constexpr size_t kMaxDepth = 6;

// The arguments of one call, with jemalloc's rules for them.
struct Call {
  template <class T>
  int give(T value) const {
    if (old_value == nullptr || old_size == nullptr) return 0;
    const bool fits = *old_size == sizeof value;
    *old_size = std::min(*old_size, sizeof value);
    std::memcpy(old_value, &value, *old_size);
    return fits ? 0 : EINVAL;
  }
  // False unless exactly a T is written.
  template <class T>
  bool take(T& value) const {
    if (new_value == nullptr || new_size != sizeof value) return false;
    std::memcpy(&value, new_value, sizeof value);
    return true;
  }
  bool reads() const { return old_value != nullptr || old_size != nullptr; }
  bool writes() const { return new_value != nullptr || new_size != 0; }

  template <class T>
  int read_only(T value) const {
    return writes() ? EPERM : give(value);
  }
  // A setting that may be written, and stays as it is.
  template <class T>
  int fixed(T value) const {
    return new_value != nullptr && new_size != sizeof value ? EINVAL : give(value);
  }

  void* old_value;
  size_t* old_size;
  const void* new_value;
  size_t new_size;
  size_t arena = kAllArenas;
  unsigned tag = 0;  // the bin's size class
};

// The parts of a dotted name. `depth` is past kMaxDepth if there are too many.
struct Path {
  constexpr Path(const char* name) {
    for (std::string_view rest = name; depth++ < kMaxDepth;) {
      const size_t dot = rest.find('.');
      parts[depth - 1] = rest.substr(0, dot);
      if (dot == std::string_view::npos) break;
      rest.remove_prefix(dot + 1);
    }
  }
  bool is_index(size_t level) const { return parts[level].starts_with('<'); }

  std::string_view parts[kMaxDepth] = {};
  size_t depth = 0;
};

struct Control {
  Path path;
  int (*answer)(const Call&);
};

std::span<const Control> all();

}  // namespace hugeslab::api::controls
