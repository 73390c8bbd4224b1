// The statistics of mallctl. Each comes by a call of its own, and callers subtract one from
// another. So they stand still from one write of "epoch" to the next, as jemalloc's do. Until the
// first write they are current.
#pragma once

#include "heap/size_class.hpp"

namespace hugeslab::api::epoch {

uint64_t current();
uint64_t advance();

enum Figure { kLive, kSmall, kLarge, kCached, kActive, kIdle, kMetadata, kMapped, kFigureCount };
// Of the whole heap.
size_t bytes(Figure figure);
// A created arena has its blocks, and the pages that those would fill. Arena 0 has the rest.
size_t bytes(Figure figure, unsigned arena);

// All slabs of a bin of jemalloc are alike, but a class's runs vary in length. So they are counted
// in a slab that stands for them: the shortest that wastes little.
struct Slab {
  size_t bytes;
  size_t blocks;
};
constexpr Slab slab_of(unsigned tag) {
  const size_t size = heap::kClasses[tag].size;
  size_t bytes = heap::kTileSize;
  while (bytes % size > bytes / 32) bytes += heap::kTileSize;
  return {bytes, bytes / size};
}

// slabs <= blocks <= slabs * slab_of(tag).blocks
struct Bin {
  size_t blocks;
  size_t slabs;
};
Bin bin(unsigned tag);

}  // namespace hugeslab::api::epoch
