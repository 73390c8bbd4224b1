// I/O ranges: each node's part of an arena, less its metadata, cut at the heap's fences.
//
// malloc's arena has metadata among its blocks, and its first block is not on a page's edge. So its
// ranges are its whole parts.
#include "api/public.hpp"
#include "os/log.hpp"

using namespace hugeslab;
using api::fail;
using process::kRangeBytes;

namespace {

// In bytes from the start of a node's part.
struct Part {
  Part(const process::Arena& arena, const heap::Node& node)
      : start(node.arena.start_of(0)),
        first(arena.choice->fenced ? node.first_block() - start : 0),
        end(node.arena.tile_count() * heap::kTileSize) {}

  size_t index_of(size_t offset) const { return offset / kRangeBytes - first / kRangeBytes; }
  size_t count() const { return index_of(end - 1) + 1; }

  char* start;
  size_t first;
  size_t end;
};

// malloc's arena has no fences, since they would limit the size of its blocks.
bool has_ranges(const process::Arena& arena) {
  return arena.choice->fenced || std::ranges::all_of(arena.parts(), [](const auto& part) {
           return part.arena.size() <= kRangeBytes;
         });
}

}  // namespace

int hugeslab_arena_ranges(const hugeslab_arena* handle, hugeslab_range* ranges, size_t range_size,
                          size_t capacity) noexcept {
  api::Rows rows(ranges, range_size, capacity);
  if (handle == nullptr || !rows.valid()) return fail(EINVAL, -1);
  const process::Arena& arena = *api::arena_at(handle);
  if (!has_ranges(arena)) {
    os::log(
        "arena \"%s\" has no I/O ranges: it serves malloc, and has over 1 GiB on a node. Give the "
        "buffers an arena of their own.",
        arena.choice->settings.name.c_str());
    return fail(E2BIG, -1);
  }
  for (const heap::Node* node : arena.heap.nodes()) {
    const Part part(arena, *node);
    for (size_t from = part.first; from < part.end;) {
      const size_t to = std::min(round_up(from + 1, kRangeBytes), part.end);
      rows.add({.start = part.start + from, .length = to - from, .node = node->id});
      from = to;
    }
  }
  return rows.count();
}

int hugeslab_range_of(const hugeslab_arena* handle, const void* address) noexcept {
  if (handle == nullptr) return fail(EINVAL, -1);
  const process::Arena& arena = *api::arena_at(handle);
  if (!has_ranges(arena)) return fail(E2BIG, -1);
  size_t before = 0;
  for (const heap::Node* node : arena.heap.nodes()) {
    const Part part(arena, *node);
    const size_t offset =
        reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(part.start);
    if (offset >= part.first && offset < part.end) {
      return static_cast<int>(before + part.index_of(offset));
    }
    before += part.count();
  }
  return fail(ENOENT, -1);
}
