// The figures of `hugeslab status`, from inside the process.
#include <new>

#include "api/public.hpp"
#include "process/publish.hpp"
#include "report/report.hpp"

using namespace hugeslab;
using api::fail;

namespace {

const report::ArenaRecord& record_of(const hugeslab_arena* handle) {
  const auto open = process::arenas();
  return process::published().arenas[std::ranges::find(open, api::arena_at(handle)) - open.begin()];
}

// Not from a whole report: it must work in a full heap, and leave it as it is.
hugeslab_stats stats_of(const report::ArenaRecord& record) {
  hugeslab_stats stats = {};
  stats.name = record.name;
  stats.backing = record.backing;
  stats.chosen_backing = record.chosen_backing;
  stats.fallback = record.fallback;
  stats.front = record.front;
  stats.when_full = record.when_full;
  stats.serves_malloc = record.serves_malloc;
  stats.is_child = record.is_child;
  stats.page_size = record.page_size;
  report::Memory here;
  report::totals(*record.heap).fill(stats);
  stats.room_bytes = report::room_bytes(*record.heap);
  report::history(here, record).fill(stats);
  return stats;
}

hugeslab_node_stats row_of(const report::Node& node) {
  hugeslab_node_stats row = {};
  row.node = node.id;
  node.fill(row);
  return row;
}

hugeslab_core_stats row_of(const report::Core& core) {
  return {.core = core.cpu,
          .node = core.node,
          .cached_bytes = core.cached_bytes,
          .home_bytes = core.home_bytes,
          .home_free_bytes = core.home_free_bytes,
          .refills = core.refills,
          .flushes = core.flushes};
}

hugeslab_class_stats row_of(const report::ClassTotals& each) {
  return {.size = each.size,
          .live_bytes = each.live_bytes,
          .cached_bytes = each.cached_bytes,
          .free_bytes = each.free_bytes,
          .peak_bytes = each.peak_bytes};
}

template <class Row, class Table>
int list(const hugeslab_arena* handle, Table report::Arena::* table, api::Rows<Row> rows) {
  if (handle == nullptr || !rows.valid()) return fail(EINVAL, -1);
  try {
    const report::Arena arena = report::read(report::Memory(), record_of(handle));
    for (const auto& each : arena.*table) rows.add(row_of(each));
  } catch (const std::bad_alloc&) {
    return fail(ENOMEM, -1);
  }
  return rows.count();
}

}  // namespace

int hugeslab_arena_stats(const hugeslab_arena* arena, hugeslab_stats* stats,
                         size_t stats_size) noexcept {
  api::Rows rows(stats, stats_size, 1);
  if (arena == nullptr || !rows.valid()) return fail(EINVAL, -1);
  rows.add(stats_of(record_of(arena)));
  return 0;
}

int hugeslab_arena_nodes(const hugeslab_arena* arena, hugeslab_node_stats* rows, size_t row_size,
                         size_t capacity) noexcept {
  return list(arena, &report::Arena::nodes, api::Rows(rows, row_size, capacity));
}

int hugeslab_arena_cores(const hugeslab_arena* arena, hugeslab_core_stats* rows, size_t row_size,
                         size_t capacity) noexcept {
  return list(arena, &report::Arena::cores, api::Rows(rows, row_size, capacity));
}

int hugeslab_arena_classes(const hugeslab_arena* arena, hugeslab_class_stats* rows, size_t row_size,
                           size_t capacity) noexcept {
  return list(arena, &report::Arena::classes, api::Rows(rows, row_size, capacity));
}
