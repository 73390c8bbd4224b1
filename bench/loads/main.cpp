// Runs one load on whichever malloc the process has, and prints one line of JSON.
#include <CLI/CLI.hpp>
#include <nlohmann/json.hpp>

#include "blocks.hpp"
#include "os/topology.hpp"

namespace hugeslab::bench {
namespace {

using Json = nlohmann::ordered_json;

constexpr size_t kEmbeddedDefault = 64 * MiB;

Json describe(const Load& load) {
  return {{"name", load.name},
          {"section", load.section},
          {"description", load.description},
          {"threaded", load.kind == Load::Kind::kThreaded},
          {"growing", load.kind == Load::Kind::kGrowing},
          {"live_bytes", load.live_bytes}};
}

Json measure(const Load& load, Options options) {
  const bool threaded = load.kind == Load::Kind::kThreaded;
  if (threaded && options.empty) fail("--empty needs a load with one thread");
  const bool growth = load.section == "growth";
  if (options.empty && (load.section == "bulk" || load.section == "memory" || growth)) {
    fail("--empty needs a load outside the sections bulk, memory and growth");
  }
  if (options.footprint && load.section == "bulk") fail("--footprint can't measure a bulk load");
  options.cores = use_cpus(threaded ? options.cores : 1);
  const size_t possible_cpus = os::read_topology().cpus.size();
  // Keeps the tracepoint switched on throughout: switching it takes milliseconds.
  static const Meter meter;
  if (growth) add_ballast<FillingCalls>(kEmbeddedDefault);
  add_ballast<PlainCalls>(less(options.live_bytes, load.live_bytes));
  const size_t resident_before = peak_resident_bytes();

  const Result result = load.run(options);
  Json report = {{"ns", result.timed.seconds * 1e9 / result.timed.operations},
                 {"operations", result.timed.operations},
                 {"all_operations", result.all_operations},
                 {"faults", result.timed.faults},
                 {"possible_cpus", possible_cpus}};
  if (meter.counts_syscalls()) report["syscalls"] = result.timed.syscalls;
  if (options.footprint || growth) {
    report[growth ? "resident_bytes" : "peak_bytes"] = peak_resident_bytes() - resident_before;
  }
  for (const Latencies& latencies : result.latencies) {
    report[latencies.phase + ".count"] = latencies.count;
    for (const auto& [name, ns] : latencies.nanoseconds) report[latencies.phase + "." + name] = ns;
  }
  return report;
}

int run(int argc, char** argv) {
  std::vector<Load> loads = throughput_loads();
  for (const auto list : {burst_loads, structure_loads, entry_point_loads, aging_loads,
                          growth_loads, latency_loads}) {
    for (Load& load : list()) loads.push_back(std::move(load));
  }
  std::vector<std::string> names;
  names.reserve(loads.size());
  for (const Load& load : loads) names.push_back(load.name);

  CLI::App app("Runs one load on this process's malloc. Choose that with LD_PRELOAD.");
  std::string name;
  Options options;
  app.add_option("load", name, "Without one, describe them all")->check(CLI::IsMember(names));
  app.add_option("--seconds", options.seconds, "How long to time a steady load")
      ->check(CLI::Range(0.001, 3600.0))
      ->capture_default_str();
  app.add_option("--cores", options.cores, "CPUs for a threaded load")
      ->check(CLI::Range(1, 1024))
      ->capture_default_str();
  app.add_option("--live", options.live_bytes,
                 "Add cold blocks until so much is live, such as 44MiB")
      ->transform(CLI::AsSizeValue(false));
  app.add_flag("--prewarm", options.prewarm, "First allocate, touch and free the working set");
  app.add_flag("--empty", options.empty, "Call empty functions in place of malloc and free");
  app.add_flag("--footprint", options.footprint,
               "Do fixed work, touch every page, report the peak");
  app.add_flag("--hold", options.hold, "Wait for a newline after the set-up and after the report");
  CLI11_PARSE(app, argc, argv);

  for (const Load& load : loads) {
    if (name.empty()) std::puts(describe(load).dump().c_str());
    if (name != load.name) continue;
    const std::string report = measure(load, options).dump();
    if (options.hold) {
      hold(report.c_str());
    } else {
      std::puts(report.c_str());
    }
  }
  return 0;
}

}  // namespace
}  // namespace hugeslab::bench

int main(int argc, char** argv) {
  try {
    return hugeslab::bench::run(argc, argv);
  } catch (const std::exception& error) {
    hugeslab::bench::fail(error.what());
  }
}
