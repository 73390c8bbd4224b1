#include "report/totals.hpp"

#include <bit>

namespace hugeslab::report {
namespace {

// Terms are read at different moments, so their sum can be negative.
uint64_t at_least_zero(uint64_t sum) { return static_cast<int64_t>(sum) < 0 ? 0 : sum; }

void add(ClassTotals& sum, const ClassTotals& each) {
  sum.size = each.size;
  sum.live_bytes += each.live_bytes;
  sum.cached_bytes += each.cached_bytes;
  sum.free_bytes += each.free_bytes;
  sum.peak_bytes += each.peak_bytes;
}

}  // namespace

Totals& Totals::operator+=(const Totals& other) {
  for (const auto figure :
       {&Totals::arena_bytes, &Totals::grown_bytes, &Totals::grown_reach_bytes,
        &Totals::metadata_bytes, &Totals::live_bytes, &Totals::cached_bytes, &Totals::free_bytes,
        &Totals::active_bytes, &Totals::peak_bytes, &Totals::room_bytes, &Totals::large_bytes,
        &Totals::large_blocks, &Totals::spills, &Totals::refills, &Totals::flushes}) {
    this->*figure += other.*figure;
  }
  return *this;
}

// Calls use(index, value) for what each cell of these columns adds, counting from `first`.
template <class Use>
void Derivation::for_each_value(Quantity quantity, size_t row, size_t first, size_t count,
                                Use use) {
  for (const Term& term : node_.terms.here()) {
    if (term.quantity != quantity || (row != kAllRows && term.by_core == 0)) continue;
    Columns factors;
    factors.fill(term.factor);
    memory_.for_each(term.column_factors, 0, first, first + std::min(count, kChunk),
                     [&](size_t column, uint64_t factor) { factors[column - first] *= factor; });
    if (term.cells.columns == 0) use(0, factors[0]);
    if (term.cells.columns <= first) continue;
    const size_t end_row = row == kAllRows ? term.cells.rows : row + 1;
    for (size_t each = row == kAllRows ? 0 : row; each < end_row; ++each) {
      memory_.for_each(term.cells, each, first, first + count, [&](size_t column, uint64_t cell) {
        const uint64_t bits = cell & term.mask;
        const size_t index = column - first;
        use(index, (term.counts_bits != 0 ? std::popcount(bits) : bits) * factors[index % kChunk]);
      });
    }
  }
}

uint64_t Derivation::sum(Quantity quantity, size_t row) {
  uint64_t sum = 0;
  for_each_value(quantity, row, 0, SIZE_MAX, [&](size_t, uint64_t value) { sum += value; });
  return at_least_zero(sum);
}

Derivation::Columns Derivation::by_class(Quantity quantity, size_t first, size_t count,
                                         size_t row) {
  Columns sums = {};
  for_each_value(quantity, row, first, count,
                 [&](size_t index, uint64_t value) { sums[index] += value; });
  std::ranges::transform(sums, sums.begin(), at_least_zero);
  return sums;
}

// Calls use(index, totals, bytes of its runs).
template <class Use>
void Derivation::for_each_class(size_t first, size_t end, Use use) {
  for (; first < end; first += kChunk) {
    const size_t count = std::min(end - first, kChunk);
    const Columns blocks = by_class(Quantity::kBlocks, first, count);
    const Columns cached = by_class(Quantity::kCachedBlocks, first, count);
    const Columns peaks = by_class(Quantity::kPeakBlocks, first, count);
    const Columns runs = by_class(Quantity::kRunBytes, first, count);
    memory_.for_each(class_sizes_, 0, first, first + count, [&](size_t column, uint64_t size) {
      const size_t at = column - first;
      const uint64_t out = blocks[at] * size;
      const uint64_t live = less(out, cached[at] * size);
      use(column, ClassTotals{size, live, out - live, less(runs[at], out), peaks[at] * size},
          runs[at]);
    });
  }
}

Totals Derivation::totals(std::span<ClassTotals> classes) {
  Totals node = {.arena_bytes = node_.arena_bytes,
                 .grown_bytes = sum(Quantity::kGrownBytes),
                 .grown_reach_bytes = sum(Quantity::kGrownReach),
                 .metadata_bytes = node_.metadata_bytes,
                 .peak_bytes = node_.metadata_bytes + sum(Quantity::kPeakActiveBytes),
                 .room_bytes = sum(Quantity::kRoomBytes),
                 .large_blocks = sum(Quantity::kLargeBlocks),
                 .spills = sum(Quantity::kSpills),
                 .refills = sum(Quantity::kRefills),
                 .flushes = sum(Quantity::kFlushes)};
  uint64_t all_runs = 0;
  for_each_class(0, class_sizes_.columns, [&](size_t index, const auto& each, uint64_t run_bytes) {
    node.live_bytes += each.live_bytes;
    node.cached_bytes += each.cached_bytes;
    all_runs += run_bytes;
    if (index < classes.size()) add(classes[index], each);
  });
  const uint64_t capacity = less(node.mapped_bytes(), node.metadata_bytes);
  node.active_bytes = std::min(sum(Quantity::kActiveBytes), capacity);
  node.large_bytes = node.large_blocks != 0 ? less(node.active_bytes, all_runs) : 0;
  node.live_bytes = std::min(node.live_bytes + node.large_bytes, node.active_bytes);
  node.cached_bytes = std::min(node.cached_bytes, capacity - node.live_bytes);
  node.free_bytes = capacity - node.live_bytes - node.cached_bytes;
  return node;
}

void Derivation::add_classes(std::span<ClassTotals> classes, size_t first) {
  for_each_class(first, first + classes.size(), [&](size_t index, const auto& each, uint64_t) {
    add(classes[index - first], each);
  });
}

CoreTotals Derivation::core(size_t row) {
  CoreTotals core = {0, sum(Quantity::kRefills, row), sum(Quantity::kFlushes, row)};
  for (size_t first = 0; first < class_sizes_.columns; first += kChunk) {
    const Columns cached = by_class(Quantity::kCachedBlocks, first, kChunk, row);
    memory_.for_each(class_sizes_, 0, first, first + kChunk, [&](size_t column, uint64_t size) {
      core.cached_bytes += cached[column - first] * size;
    });
  }
  return core;
}

}  // namespace hugeslab::report
