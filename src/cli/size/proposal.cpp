#include "cli/size/proposal.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "cli/common/text.hpp"
#include "config/values.hpp"

namespace hugeslab::cli {
namespace {

// How far runs and caches may differ from one trial to the next, which tells in a small heap.
constexpr size_t kDrift = 1280 * KiB;

bool has_family(const Program& program) { return program.has_workers || program.daemonizes; }

}  // namespace

size_t with_headroom(size_t need, unsigned headroom) {
  const size_t drifted = need + std::min(need / 8, kDrift);
  return round_up(drifted * (100 + headroom) / 100, kHugePage);
}

Proposal::Proposal(Draft draft, const config::Config& file, unsigned headroom)
    : draft_(std::move(draft)), file_(file), headroom_(headroom) {
  for (const config::Arena& arena : file.arenas) {
    draft_.table_of(arena.name).comment = "No process opened this one, so it is as it was.";
  }
}

void Proposal::add_for_malloc(const std::string& arena, const Program& program) {
  Draft::Table& table = resize(arena, printable(program.name), program.need);
  if (has_family(program)) {
    lease_to_children(table, program);
  } else if (program.listens && find(arena) == nullptr) {
    table.keys[0].comment = "To start a successor before it ends, add instances = 2.";
  }
}

void Proposal::add_named(const std::string& arena, const NamedArena& use) {
  Draft::Table& table = resize(arena, "This named arena", use.need);
  const config::Arena* const old = find(arena);
  if (old != nullptr && old->shared) return;
  if (use.is_inherited && has_family(*use.program)) {
    lease_to_children(table, *use.program);
  } else if (has_family(*use.program)) {
    set_instances(table, 2 * use.most_holders,
                  fmt::format("{} had it open at once, and at a reload the new run beside the old.",
                              use.most_holders));
  } else if (use.most_holders > 1) {
    set_instances(table, use.most_holders, "So many processes had it open at once.");
  }
}

Draft::Table& Proposal::resize(const std::string& arena, const std::string& whose, size_t need) {
  const size_t size = with_headroom(need, headroom_);
  Draft::Table& table = draft_.table_of(arena);
  table.comment = fmt::format(
      "{} needed {} at its peak, metadata included.\n"
      "This is that plus at least {}% headroom, in whole huge pages.",
      whose, config::format_size(need), headroom_);
  if (headroom_ < kUsualHeadroom) {
    table.comment += "\nWith so little, HugeslabArenaNearlyFull may fire.";
  }
  table.erase("per_core");
  table.set({"size", fmt::format("\"{}MiB\"", size / MiB)});
  return table;
}

// A server that starts its successor, or a new set of workers, does so beside the old.
void Proposal::lease_to_children(Draft::Table& table, const Program& program) {
  const config::Arena* const old = find(table.arena);
  if (old != nullptr && old->backing == config::Backing::kThp) {
    table.set({"backing", "\"reserved\"", "Only pool pages can be leased."});
  }
  table.set({"children", "\"lease\"",
             fmt::format("It {}, and each process takes an instance of that size.",
                         program.has_workers ? "forks workers" : "daemonizes")});
  set_instances(table, 2 * program.most_processes,
                fmt::format("It had {0} processes at once, and at a reload the new run beside the "
                            "old.\nIf you reload again before the old have ended, add {0} for each "
                            "such reload.",
                            program.most_processes));
}

void Proposal::set_instances(Draft::Table& table, unsigned instances, const std::string& why) {
  const config::Arena* const old = find(table.arena);
  if (old != nullptr && old->instances >= instances) return;
  if (instances > config::kMaxInstances) {
    remark(fmt::format("arena {:?} needs {} instances, but can have only {}. Run fewer processes.",
                       table.arena, instances, config::kMaxInstances));
  }
  table.set({"instances", std::to_string(std::min(instances, config::kMaxInstances)), why});
}

const config::Arena* Proposal::find(const std::string& arena) const {
  const auto found = std::ranges::find(file_.arenas, arena, &config::Arena::name);
  return found != file_.arenas.end() ? &*found : nullptr;
}

}  // namespace hugeslab::cli
