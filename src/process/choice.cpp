#include "process/choice.hpp"

#include <sys/resource.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "config/values.hpp"
#include "os/error.hpp"

// A program may define these, for when it can't trust or doesn't control its environment.
extern "C" {
[[gnu::weak, gnu::visibility("default")]] extern const char hugeslab_default_arena[];
[[gnu::weak, gnu::visibility("default")]] extern const char hugeslab_default_config[];
}

namespace hugeslab::process {
namespace {

constexpr size_t kEmbeddedBytes = 64 * MiB;
constexpr size_t kChildBytes = 16 * MiB;

// Names the process that holds the arena, and what it chose. A process that inherits this and
// would choose the same is a child of the holder; one with the same identity is the holder,
// after an exec.
constexpr char kHolder[] = "HUGESLAB_HOLDER";

std::string setting(const char* variable, const char* symbol = nullptr) {
  const char* const value = secure_getenv(variable);
  return value != nullptr && *value != '\0' ? value : symbol != nullptr ? symbol : "";
}

// The pid, and the start time that tells it from a later process with the same one.
std::string identity() {
  const std::string stat = os::read_file("/proc/self/stat").value_or("");
  size_t space = stat.rfind(')');
  for (int field = 2; field < 22 && space != std::string::npos; ++field) {
    space = stat.find(' ', space + 1);
  }
  const auto started = space == std::string::npos ? 0 : std::strtoull(&stat[space], nullptr, 10);
  return std::to_string(getpid()) + '@' + std::to_string(started);
}

// Not setenv(): shells define their own, which must not be called before their main().
void export_holder(const std::string& value) {
  const std::string prefix = std::string(kHolder) + '=';
  auto* const variables = new std::vector<char*>{strdup((prefix + value).c_str())};
  for (char** variable = environ; variable != nullptr && *variable != nullptr; ++variable) {
    if (!std::string_view(*variable).starts_with(prefix)) variables->push_back(*variable);
  }
  variables->push_back(nullptr);
  environ = variables->data();
}

Choice embedded(size_t bytes) {
  // Nobody configured this size, so it gives way to the process's limits.
  for (const auto resource : {RLIMIT_AS, RLIMIT_DATA}) {
    if (rlimit limit = {}; getrlimit(resource, &limit) == 0) {
      bytes = std::clamp<size_t>(limit.rlim_cur / 4, kHugePage, bytes);
    }
  }
  Choice choice;
  choice.settings.name = "default";
  choice.settings.where = "the embedded default";
  choice.settings.size = bytes;
  choice.settings.backing = config::Backing::kThp;
  choice.plain_will_do = true;
  return choice;
}

void resize(config::Arena& settings, const std::string& size) {
  if (settings.backing == config::Backing::kReserved) {
    throw Error("HUGESLAB_SIZE can't change arena \"" + settings.name +
                "\", which the daemon reserves. Unset it, and change the size in the file.");
  }
  try {
    settings.size = config::parse_size(size);
    settings.per_core = 0;
  } catch (const Error& error) {
    throw Error(std::string("HUGESLAB_SIZE: ") + error.what());
  }
}

}  // namespace

std::string config_path() {
  const std::string path = setting("HUGESLAB_CONFIG", hugeslab_default_config);
  return path.empty() ? config::kDefaultPath : path;
}

Choice choose_malloc_arena() {
  const std::string path = setting("HUGESLAB_CONFIG", hugeslab_default_config);
  const std::string name = setting("HUGESLAB_ARENA", hugeslab_default_arena);
  const std::string size = setting("HUGESLAB_SIZE");
  const std::string chosen = ':' + name + ':' + size + ':' + path;
  const std::string mark = identity() + chosen;

  if (const std::string holder = setting(kHolder); holder != mark && holder.ends_with(chosen)) {
    Choice choice = embedded(kChildBytes);
    choice.lazy = true;
    return choice;
  }

  Choice choice = embedded(kEmbeddedBytes);
  if (!path.empty() || !name.empty()) {
    const config::Config file = config::load(config_path());
    choice = {.settings = config::select(file, name), .socket = file.socket};
  }
  if (!size.empty()) resize(choice.settings, size);
  if (choice.settings.children == config::Children::kPrivate) export_holder(mark);
  return choice;
}

}  // namespace hugeslab::process
