#include "cli/status/json.hpp"

#include "cli/review/json.hpp"

namespace hugeslab::cli {
namespace {

Json time_or_null(uint64_t time) { return time != 0 ? Json(time) : Json(); }

// What a node and a size class have in common.
Json encode_bytes(const auto& figures) {
  return {{"live_bytes", figures.live_bytes},
          {"cached_bytes", figures.cached_bytes},
          {"free_bytes", figures.free_bytes},
          {"peak_bytes", figures.peak_bytes}};
}

// What a node and a whole arena have in common.
Json encode_totals(const report::Node& node) {
  Json json = {{"arena_bytes", node.arena_bytes},
               {"grown_bytes", node.grown_bytes},
               {"metadata_bytes", node.metadata_bytes}};
  json.update(encode_bytes(node));
  json.update({{"room_bytes", node.room_bytes},
               {"largest_free_run_bytes", node.largest_free_run},
               {"remote_spills", node.spills}});
  return json;
}

Json encode(const report::Node& node) {
  Json json = {{"node", node.id}};
  json.update(encode_totals(node));
  return json;
}

Json encode(const report::Core& core) {
  return {{"core", core.cpu},
          {"node", core.node},
          {"cached_bytes", core.cached_bytes},
          {"home_bytes", core.home_bytes},
          {"home_free_bytes", core.home_free_bytes},
          {"refills", core.refills},
          {"flushes", core.flushes}};
}

Json encode(const report::ClassTotals& size_class) {
  Json json = {{"size", size_class.size}};
  json.update(encode_bytes(size_class));
  return json;
}

Json encode(const config::NodePages& part) { return {{"node", part.node}, {"pages", part.pages}}; }

Json encode(const Worker& worker) {
  constexpr const char* kCauses[] = {"forked", "daemonized", "started"};
  return {{"pid", worker.pid}, {"command", worker.command}, {"cause", kCauses[worker.cause]}};
}

Json encode_each(const auto& items) {
  Json list = Json::array();
  for (const auto& item : items) list.push_back(encode(item));
  return list;
}

Json encode_arena(const Health& health, size_t index) {
  const report::Arena& arena = health.process.arenas[index];
  Json json = {{"arena", arena.name},
               {"role", role_of(arena)},
               {"backing", arena.backing},
               {"chosen_backing", arena.chosen_backing},
               {"fallback", or_null(arena.fallback)},
               {"page_size", arena.page_size},
               {"front", arena.front},
               {"when_full", arena.when_full},
               {"configured_bytes", or_null(health.configured_bytes[index])}};
  json.update(encode_totals(arena.total));
  json.update({{"growths", or_null(arena.growths.count)},
               {"first_growth_time", time_or_null(arena.growths.first)},
               {"last_growth_time", time_or_null(arena.growths.last)},
               {"failed_allocations", or_null(arena.failures.count)},
               {"first_failure_time", time_or_null(arena.failures.first)},
               {"last_failure_time", time_or_null(arena.failures.last)},
               {"drains", arena.drains},
               {"fork_copies", arena.fork_copies},
               {"refused_forks", or_null(arena.refused_forks)},
               {"large_blocks", arena.total.large_blocks},
               {"large_bytes", arena.total.large_bytes},
               {"nodes", encode_each(arena.nodes)},
               {"cores", encode_each(arena.cores)},
               {"classes", encode_each(arena.classes)}});
  return json;
}

Json encode(const lease::InstanceStatus& instance, const DaemonView& daemon) {
  Json client;
  const Process* holder = daemon.holder_of(instance);
  if (instance.state == "leased") {
    client = {{"pid", holder != nullptr ? holder->pid : instance.pid},
              {"command", holder != nullptr ? Json(holder->command) : Json()},
              {"uid", instance.uid},
              {"user", instance.user}};
  }
  return {{"state", instance.state},
          {"arena_bytes", config::total_pages(instance.plan) * kHugePage},
          {"problem", or_null(instance.problem)},
          {"client", client},
          {"version", holder != nullptr ? Json(holder->version) : Json()}};
}

}  // namespace

std::string to_json(const Health& health, bool one_line) {
  const Process& process = health.process;
  const auto& resident = health.resident;
  Json json = {{"pid", process.pid},
               {"command", process.command},
               {"version", process.version},
               {"page_faults", health.stat.page_faults},
               {"major_page_faults", health.stat.major_faults},
               {"small_page_bytes", resident ? Json(resident->small_page_bytes) : Json()},
               {"locked_bytes", resident ? Json(resident->locked_bytes) : Json()},
               {"workers_off_arena", encode_each(health.workers_off_arena)},
               {"findings", encode_findings(findings_of(health))}};
  json.update(encode_arena(health, 0));
  Json& others = json["other_arenas"] = Json::array();
  for (size_t index = 1; index < process.arenas.size(); ++index) {
    others.push_back(encode_arena(health, index));
  }
  return dump(json, one_line);
}

std::string to_json(const DaemonView& daemon, const Findings& findings, bool one_line) {
  Json arenas = Json::array();
  for (const lease::ArenaStatus& arena : daemon.status.arenas) {
    Json instances = Json::array();
    for (const auto& instance : arena.instances) instances.push_back(encode(instance, daemon));
    arenas.push_back({{"arena", arena.name},
                      {"arena_bytes", config::total_pages(arena.plan) * kHugePage},
                      {"nodes", encode_each(arena.plan)},
                      {"instances", instances}});
  }
  return dump({{"pid", daemon.status.pid},
               {"socket", daemon.socket},
               {"config", daemon.status.config_path},
               {"arenas", arenas},
               {"findings", encode_findings(findings)}},
              one_line);
}

std::string to_json(const Error& error) { return dump({{"error", error.what()}}, true); }

}  // namespace hugeslab::cli
