// The memory of a process, be it this one or another.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <vector>

#include "os/units.hpp"

namespace hugeslab::report {

// Copies bytes out of a process, or throws.
using Reader = std::function<void(uint64_t address, void* out, size_t bytes)>;

// Throws Error unless it holds. Another process may be damaged, or hostile.
void require(bool holds);

// Every pointer that comes from the process must pass through at() before it is followed. In this
// process that costs nothing. From another it makes a copy, which lasts as long as the Memory, and
// whose own pointers still lead into the other.
class Memory {
 public:
  Memory() = default;
  // It throws Error once it has been asked for far more than any real heap has.
  explicit Memory(const Reader& reader) : reader_(&reader) {}

  // The same process, for copies that are needed only briefly.
  Memory afresh() const { return reader_ != nullptr ? Memory(*reader_) : Memory(); }

  // An object is copied once, so all figures from it are of one moment.
  template <class T>
  const T& at(const T* object) {
    return reader_ == nullptr ? *object : *static_cast<const T*>(copy_once(object, sizeof(T)));
  }

  template <class T>
  std::span<const T> at(const T* first, size_t count) {
    static_assert(alignof(T) <= alignof(Line));
    if (reader_ != nullptr) first = static_cast<const T*>(copy(first, count, sizeof(T)));
    return {first, count};
  }

 private:
  struct alignas(kCacheLine) Line {
    char bytes[kCacheLine];
  };

  const void* copy(const void* first, size_t count, size_t size);
  const void* copy_once(const void* object, size_t size);

  const Reader* reader_ = nullptr;
  std::vector<std::vector<Line>> copies_;
  std::map<std::pair<const void*, size_t>, const void*> objects_;  // by address and size
  size_t budget_ = 256 * MiB;
};

}  // namespace hugeslab::report
