// Blocks from a given arena, singly and in bursts.
#include "api/in_force.hpp"
#include "api/public.hpp"
#include "api/sampling.hpp"

using namespace hugeslab;
using api::fail;

void* hugeslab_alloc(hugeslab_arena* arena, size_t size) noexcept {
  if (arena == nullptr) return fail(EINVAL, nullptr);
  return api::allocate_from(*api::arena_at(arena), size);
}

void* hugeslab_alloc_aligned(hugeslab_arena* arena, size_t alignment, size_t size) noexcept {
  if (arena == nullptr || !std::has_single_bit(alignment)) return fail(EINVAL, nullptr);
  return api::allocate_from(*api::arena_at(arena), size, alignment);
}

void* hugeslab_alloc_on_node(hugeslab_arena* handle, unsigned node, size_t alignment,
                             size_t size) noexcept {
  if (handle == nullptr || !std::has_single_bit(alignment)) return fail(EINVAL, nullptr);
  process::Arena* const arena = api::arena_at(handle);
  const auto nodes = arena->heap.nodes();
  const auto found = std::ranges::find(nodes, node, &heap::Node::id);
  if (found == nodes.end()) return fail(ENODEV, nullptr);
  return api::allocate(
      {.size = size, .alignment = std::max(alignment, heap::kMinAlignment), .node = *found}, arena);
}

size_t hugeslab_alloc_batch(hugeslab_arena* handle, size_t size, void** blocks,
                            size_t count) noexcept {
  if (handle == nullptr || (blocks == nullptr && count != 0)) return fail(EINVAL, 0);
  process::Arena* const arena = api::arena_at(handle);
  const process::Call call(arena);
  size_t done = 0;
  if constexpr (api::kChecked) {
    while (done < count && (blocks[done] = api::allocate({.size = size}, arena)) != nullptr) ++done;
  } else {
    done = arena->heap.allocate_batch(size, blocks, count);
    if (profile::is_on() || profile::has_request()) [[unlikely]] {
      for (void* block : std::span(blocks, done)) api::note_allocation(block, size);
    }
  }
  return done == count ? done : fail(ENOMEM, done);
}

void hugeslab_free_batch(void* const* blocks, size_t count) noexcept {
  if (!api::kChecked && (profile::is_on() || api::owners::in_use)) [[unlikely]]
    std::for_each_n(blocks, count, api::note_release);
  for (size_t done = 0; done < count;) {
    process::Arena* const arena = api::kChecked ? nullptr : process::arena_of(blocks[done]);
    if (arena != nullptr && arena->marks.empty()) {  // or a block may have marks to lose
      const process::Call call(arena);
      done += arena->heap.release_batch(blocks + done, count - done);
    } else {
      api::release_derived_slowly(blocks[done++]);
    }
  }
}
