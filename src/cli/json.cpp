#include "cli/json.hpp"

#include <nlohmann/json.hpp>
#include <span>

namespace hugeslab::cli {
namespace {

using Json = nlohmann::ordered_json;

std::string dump(const Json& json, bool one_line) {
  return json.dump(one_line ? -1 : 2, ' ', false, Json::error_handler_t::replace) + '\n';
}

Json or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

Json encode(const report::Bytes& bytes) {
  return {{"live_bytes", bytes.live},
          {"cached_bytes", bytes.cached},
          {"free_bytes", bytes.free},
          {"peak_bytes", bytes.peak}};
}

// What a node and a whole arena have in common.
Json encode_totals(const report::Node& node) {
  Json json = {{"arena_bytes", node.arena_bytes},
               {"grown_bytes", node.grown_bytes},
               {"metadata_bytes", node.metadata_bytes}};
  json.update(encode(node.bytes));
  json.update({{"largest_free_run_bytes", node.largest_free_run}, {"remote_spills", node.spills}});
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

Json encode(const report::SizeClass& size_class) {
  Json json = {{"size", size_class.size}};
  json.update(encode(size_class.bytes));
  return json;
}

Json encode(const config::NodePages& part) { return {{"node", part.node}, {"pages", part.pages}}; }

Json encode(const report::Arena& arena);

Json encode_each(const auto& items) {
  Json list = Json::array();
  for (const auto& item : items) list.push_back(encode(item));
  return list;
}

Json encode(const report::Arena& arena) {
  Json json = {{"arena", arena.name},
               {"role", role_of(arena)},
               {"backing", arena.backing},
               {"chosen_backing", arena.chosen_backing},
               {"fallback", or_null(arena.fallback)},
               {"page_size", arena.page_size},
               {"front", arena.front},
               {"when_full", arena.when_full}};
  json.update(encode_totals(arena.total));
  json.update({{"failed_allocations", arena.failed_allocations},
               {"drains", arena.drains},
               {"fork_copies", arena.fork_copies},
               {"large_blocks", arena.large_blocks},
               {"large_bytes", arena.large_bytes},
               {"nodes", encode_each(arena.nodes)},
               {"cores", encode_each(arena.cores)},
               {"classes", encode_each(arena.classes)}});
  return json;
}

Json encode(const lease::InstanceStatus& instance, const DaemonView& daemon) {
  Json client;
  if (instance.state == "leased") {
    const Process* holder = daemon.holder_of(instance);
    client = {{"pid", holder != nullptr ? holder->pid : instance.pid},
              {"command", holder != nullptr ? Json(holder->command) : Json()},
              {"uid", instance.uid},
              {"user", instance.user}};
  }
  return {{"state", instance.state},
          {"arena_bytes", config::total_pages(instance.plan) * kHugePage},
          {"problem", or_null(instance.problem)},
          {"client", client}};
}

}  // namespace

std::string to_json(const Findings& findings) {
  constexpr const char* kLevels[] = {"ok", "warning", "failure"};
  Json list = Json::array();
  bool ok = true;
  for (const Finding& finding : findings) {
    ok &= finding.level != Finding::kFailure;
    list.push_back({{"level", kLevels[finding.level]},
                    {"topic", finding.topic},
                    {"text", finding.text},
                    {"fix", or_null(finding.fix)}});
  }
  return dump({{"ok", ok}, {"findings", list}}, false);
}

std::string to_json(const Process& process, bool one_line) {
  Json json = {{"pid", process.pid}, {"command", process.command}};
  json.update(encode(process.arenas[0]));
  json["other_arenas"] = encode_each(std::span(process.arenas).subspan(1));
  return dump(json, one_line);
}

std::string to_json(const DaemonView& daemon, bool one_line) {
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
               {"arenas", arenas}},
              one_line);
}

std::string to_json(const Error& error) { return dump({{"error", error.what()}}, true); }

}  // namespace hugeslab::cli
