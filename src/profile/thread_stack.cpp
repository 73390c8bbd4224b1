// pthread_getattr_np locks, allocates and enters the kernel, so malloc can't call it. What it
// reports is in glibc's descriptor of the thread, at a place that we find once by its known
// content.
#include "profile/thread_stack.hpp"

#include <pthread.h>
#include <sys/resource.h>

#include <algorithm>
#include <atomic>
#include <cstring>

#include "os/units.hpp"

extern "C" [[gnu::visibility("default")]] void* __libc_stack_end;

namespace hugeslab::profile {
namespace {

// The main thread has no start, and its `size` is its end.
struct StackFields {
  uintptr_t start;
  uintptr_t size;
  uintptr_t guard_size;
};

constexpr size_t kLeastDescriptorBytes = 1792;

std::atomic<size_t> fields_offset;  // zero if it is not known
std::atomic<size_t> main_stack_bytes;

StackFields fields_at(size_t offset) {
  StackFields fields;
  std::memcpy(&fields, reinterpret_cast<const char*>(pthread_self()) + offset, sizeof fields);
  return fields;
}

bool find_fields(uintptr_t stack_end) {
  for (size_t at = 0; at + sizeof(StackFields) <= kLeastDescriptorBytes; at += sizeof(uintptr_t)) {
    const StackFields fields = fields_at(at);
    if (fields.start < stack_end && fields.start + fields.size == stack_end) {
      fields_offset = at;
      return true;
    }
  }
  return false;
}

bool find_fields_of_main_thread() {
  return find_fields(reinterpret_cast<uintptr_t>(__libc_stack_end));
}

// At load time, since the profiler may be started inside any malloc. Another thread can get here by
// dlopen.
[[gnu::constructor]] void find_fields_of_any_thread() {
  pthread_attr_t attributes;
  if (find_fields_of_main_thread() || pthread_getattr_np(pthread_self(), &attributes) != 0) return;
  void* start = nullptr;
  size_t size = 0;
  pthread_attr_getstack(&attributes, &start, &size);
  pthread_attr_destroy(&attributes);
  find_fields(reinterpret_cast<uintptr_t>(start) + size);
}

}  // namespace

void prepare_thread_stacks() {
  if (fields_offset == 0) find_fields_of_main_thread();
  // Linux maps nothing else within 128 MiB. Arguments may take up a quarter of the limit.
  rlimit limit = {};
  getrlimit(RLIMIT_STACK, &limit);
  main_stack_bytes = std::min<size_t>(limit.rlim_cur, 128 * MiB) / 3 * 2;
}

AddressRange thread_stack() {
  const size_t offset = fields_offset.load(std::memory_order_relaxed);
  if (offset == 0) return {};
  const auto [start, size, guard_size] = fields_at(offset);
  if (start == 0) return {less(size, main_stack_bytes.load(std::memory_order_relaxed)), size};
  return {start + guard_size, start + size};
}

}  // namespace hugeslab::profile
