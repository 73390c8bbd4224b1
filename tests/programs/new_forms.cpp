// Every form of new and delete, on glibc and libstdc++ as on hugeslab.
// With REPLACED, the program has its own four basic forms, and all others must go through them.
#include <initializer_list>
#include <new>

#include "expect.h"

namespace {

constexpr std::align_val_t kWide{4096};
volatile size_t impossible = size_t{1} << 60;
int handler_calls;
int replaced_calls;

void give_up_at_the_third() {
  if (++handler_calls == 3) std::set_new_handler(nullptr);
}

void* wide(void* block) {
  EXPECT(block != nullptr && reinterpret_cast<uintptr_t>(block) % 4096 == 0);
  return block;
}

template <class New>
void expect_handler_then(bool throws, New attempt) {
  handler_calls = 0;
  std::set_new_handler(give_up_at_the_third);
  try {
    EXPECT(attempt() == nullptr && !throws);
  } catch (const std::bad_alloc&) {
    EXPECT(throws);
  }
  EXPECT(handler_calls == 3);
}

void each_pair(size_t size) {
  operator delete(operator new(size));
  operator delete(operator new(size), size);
  operator delete(operator new(size, std::nothrow), std::nothrow);
  operator delete[](operator new[](size));
  operator delete[](operator new[](size), size);
  operator delete[](operator new[](size, std::nothrow), std::nothrow);
  operator delete(wide(operator new(size, kWide)), kWide);
  operator delete(wide(operator new(size, kWide)), size, kWide);
  operator delete(wide(operator new(size, kWide, std::nothrow)), kWide, std::nothrow);
  operator delete[](wide(operator new[](size, kWide)), kWide);
  operator delete[](wide(operator new[](size, kWide)), size, kWide);
  operator delete[](wide(operator new[](size, kWide, std::nothrow)), kWide, std::nothrow);
}

[[maybe_unused]] void each_failure() {
  expect_handler_then(true, [] { return operator new(impossible); });
  expect_handler_then(true, [] { return operator new[](impossible); });
  expect_handler_then(true, [] { return operator new(impossible, kWide); });
  expect_handler_then(true, [] { return operator new[](impossible, kWide); });
  expect_handler_then(false, [] { return operator new(impossible, std::nothrow); });
  expect_handler_then(false, [] { return operator new[](impossible, std::nothrow); });
  expect_handler_then(false, [] { return operator new(impossible, kWide, std::nothrow); });
  expect_handler_then(false, [] { return operator new[](impossible, kWide, std::nothrow); });
}

}  // namespace

#ifdef REPLACED
// The offset makes any form that bypasses these free a pointer that starts no block.
void* operator new(size_t size, std::align_val_t) {
  ++replaced_calls;
  return static_cast<char*>(aligned_alloc(4096, size + 4096)) + 4096;
}
void operator delete(void* block, std::align_val_t) noexcept {
  ++replaced_calls;
  free(static_cast<char*>(block) - 4096);
}
void* operator new(size_t size) { return operator new(size, kWide); }
void operator delete(void* block) noexcept { operator delete(block, kWide); }
#endif

int main() {
  replaced_calls = 0;
  for (const size_t size : {size_t{0}, size_t{24}, 5 * KIB, MIB}) each_pair(size);
#ifdef REPLACED
  EXPECT(replaced_calls == 4 * 24);
#else
  operator delete(nullptr);
  each_failure();
#endif
  puts("done");
}
