// The sites and the live samples, in the published layout. Nothing here waits, allocates or enters
// the kernel: a thread that stops in mid-call, or is lost in a fork, costs one entry.
//
// Tolerated race: a site's counters move one by one, so a reader can be off by the samples in
// flight.
#pragma once

#include <atomic>
#include <optional>
#include <span>

#include "profile/filter.hpp"
#include "profile/layout.hpp"

namespace hugeslab::profile {

using Stack = std::span<const uintptr_t>;

// For the plain integers of the layout.
template <class T>
T load(const T& cell, std::memory_order order = std::memory_order_relaxed) {
  return std::atomic_ref(const_cast<T&>(cell)).load(order);
}
template <class T>
void store(T& cell, std::type_identity_t<T> value,
           std::memory_order order = std::memory_order_relaxed) {
  std::atomic_ref(cell).store(value, order);
}

class Tables {
 public:
  // With room for that many live samples, several times over. False, with errno, if the kernel
  // refuses.
  bool map(size_t expected_samples, bool populate);

  // The stack's site, which is added if it is new. Sites are never removed.
  uint64_t site_of(Stack stack);

  // The caller owns the block, so no other thread comes with the same address meanwhile.
  void add(const void* block, const Sample& sample);
  void remove(const void* block);
  void resize(const void* block, size_t size);
  // Forgets every sample, and what was allocated so far.
  void clear();

  const Filter& filter() const { return *filter_; }
  std::span<const Site> sites() const { return {sites_, header.sites.count}; }
  Stack stack_of(const Site& site) const;

  Header header = {};

 private:
  std::optional<uint64_t> find_site(Stack stack, bool may_add);
  std::optional<size_t> claim(const void* block, uint64_t content);
  void vacate(size_t slot, const void* block);

  Filter* filter_ = nullptr;
  uint64_t* addresses_ = nullptr;
  Sample* samples_ = nullptr;
  Site* sites_ = nullptr;
  uintptr_t* frames_ = nullptr;
};

}  // namespace hugeslab::profile
