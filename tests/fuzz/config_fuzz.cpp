// Any bytes, as a size, a CPU list and a whole file: a sound result or an Error, nothing else.
#include <algorithm>
#include <cstdint>
#include <cstdlib>

#include "config/plan.hpp"
#include "os/error.hpp"

namespace hugeslab::config {
namespace {

void require(bool holds) {
  if (!holds) std::abort();
}

void try_size(std::string_view text) {
  const size_t size = parse_size(text);
  require(size >= 1 && size <= kMaxSize);
  const size_t shown = parse_size(format_size(size));
  require(std::max(size, shown) - std::min(size, shown) <= size / 100);
}

void try_cpu_list(std::string_view text) {
  const auto cpus = parse_cpu_list(text);
  require(!cpus.empty() && parse_cpu_list(format_cpu_list(cpus)) == cpus);
}

void try_file(std::string_view text) {
  const os::Topology topology{{{true, true, 0}, {true, true, 1}, {true, false, 1}}};
  try {
    for (const Arena& arena : parse(text, "f").arenas) {
      require((arena.size == 0) != (arena.per_core == 0));
      require(arena.profile == 0 || (arena.profile >= kMinProfile && arena.profile <= kMaxProfile));
      require(plan(arena, topology).bytes() >= arena.size + arena.per_core);
    }
  } catch (const Error& error) {
    const std::string_view message = error.what();
    require(std::ranges::none_of(message, [](unsigned char byte) { return byte < ' '; }));
    require(message.starts_with("f:") && message[2] >= '1' && message[2] <= '9');
  }
}

// A library takes whatever the daemon does.
void try_each_arena(std::string_view text) {
  for (const Arena& arena : parse(text, "f").arenas) {
    try {
      require(parse_one(text, "f", arena.name).arenas.at(0).where == arena.where);
    } catch (const Error&) {
      require(false);
    }
  }
}

void try_only_arena(std::string_view text) { require(parse_one(text, "f", "").arenas.size() <= 1); }

}  // namespace
}  // namespace hugeslab::config

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace hugeslab::config;
  for (const auto attempt : {try_size, try_cpu_list, try_file, try_each_arena, try_only_arena}) {
    try {
      attempt({reinterpret_cast<const char*>(data), size});
    } catch (const hugeslab::Error& refusal) {
      require(*refusal.what() != '\0');
    }
  }
  return 0;
}
