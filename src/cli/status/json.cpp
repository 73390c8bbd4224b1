#include "cli/status/json.hpp"

#include "cli/review/json.hpp"

namespace hugeslab::cli {
namespace {

using report::Figure;

void add_figures(Json& json, const auto& figures) {
  figures.for_each([&](const Figure& figure, uint64_t value) {
    if (figure.kind == Figure::kUnlisted) return;
    json[std::string(figure.name)] =
        figure.kind == Figure::kTime && value == 0 ? Json() : Json(value);
  });
}

Json encode(const report::Node& node) {
  Json json = {{"node", node.id}};
  add_figures(json, node);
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
  return {{"size", size_class.size},
          {"live_bytes", size_class.live_bytes},
          {"cached_bytes", size_class.cached_bytes},
          {"free_bytes", size_class.free_bytes},
          {"peak_bytes", size_class.peak_bytes}};
}

Json encode(const config::NodePages& part) { return {{"node", part.node}, {"pages", part.pages}}; }

Json encode(const Worker& worker) {
  constexpr const char* kCauses[] = {"forked", "daemonized", "started"};
  return {{"pid", worker.pid}, {"command", worker.command}, {"cause", kCauses[worker.cause]}};
}

Json encode(const Holder& holder) {
  return {{"pid", holder.pid}, {"command", or_null(holder.command)}};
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
               {"split_bytes", health.split_bytes[index]},
               {"front", arena.front},
               {"when_full", arena.when_full},
               {"configured_bytes", or_null(health.configured_bytes[index])}};
  json["shared"] = arena.shared_inode != 0;
  if (arena.shared_inode != 0) {
    json["holders"] = encode_each(holders_of(arena.shared_inode));
    json["loss_bound_bytes"] = kMostLostBytes;
  }
  add_figures(json, arena.total);
  add_figures(json, arena.history);
  json.update({{"nodes", encode_each(arena.nodes)},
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
  Json json = {{"state", instance.state},
               {"arena_bytes", instance.plan.bytes()},
               {"page_size", instance.plan.page_size},
               {"problem", or_null(instance.problem)},
               {"client", client},
               {"version", holder != nullptr ? Json(holder->version) : Json()}};
  if (instance.sharing) json["holders"] = encode_each(holders_of(instance));
  return json;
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
                      {"arena_bytes", arena.plan.bytes()},
                      {"page_size", arena.plan.page_size},
                      {"shared", arena.shared},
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
