#include "report/memory.hpp"

#include "os/error.hpp"

namespace hugeslab::report {

void require(bool holds) {
  if (!holds) throw Error("its statistics are damaged", EBADMSG);
}

const void* Memory::copy(const void* first, size_t count, size_t size) {
  require(count <= budget_ / size);
  const size_t bytes = count * size;
  budget_ -= bytes;
  void* const out = copies_.emplace_back(ceil_div(bytes, sizeof(Line))).data();
  if (bytes != 0) (*reader_)(reinterpret_cast<uintptr_t>(first), out, bytes);
  return out;
}

const void* Memory::copy_once(const void* object, size_t size) {
  const void*& known = objects_[{object, size}];
  if (known == nullptr) known = copy(object, 1, size);
  return known;
}

}  // namespace hugeslab::report
