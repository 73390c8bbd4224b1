#include "process/choice.hpp"

#include <sys/resource.h>

#include <algorithm>

#include "config/values.hpp"
#include "os/error.hpp"
#include "process/environment.hpp"
#include "process/holder.hpp"

// A program may define these, for when it can't trust or doesn't control its environment.
extern "C" {
[[gnu::weak, gnu::visibility("default")]] extern const char hugeslab_default_arena[];
[[gnu::weak, gnu::visibility("default")]] extern const char hugeslab_default_config[];
}

namespace hugeslab::process {
namespace {

constexpr size_t kEmbeddedBytes = 64 * MiB;
constexpr size_t kChildBytes = 16 * MiB;

std::string setting(const char* name, const char* symbol = nullptr) {
  const std::string_view value = variable(name);
  return std::string(value.empty() && symbol != nullptr ? symbol : value);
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

// Also for a child, since the server may be the child of a script.
Choice with_variables(Choice choice) {
  choice.settings.strict |= all_are_strict();
  const std::string profile = setting("HUGESLAB_PROFILE");
  try {
    if (!profile.empty()) choice.settings.profile = config::parse_profile(profile);
  } catch (const Error& error) {
    throw Error(std::string("HUGESLAB_PROFILE: ") + error.what());
  }
  return choice;
}

Choice for_child(Choice choice) {
  choice.lazy = choice.for_child = true;
  return choice;
}

// For malloc.
struct Asked {
  bool is_nothing() const { return path.empty() && name.empty() && size.empty(); }
  std::string text() const { return ':' + name + ':' + size + ':' + path; }

  Choice choice() const {
    Choice choice = embedded(kEmbeddedBytes);
    if (!path.empty() || !name.empty()) {
      const config::Config file = config::load_for_malloc(config_path(), name);
      if (!file.arenas.empty()) choice = {.settings = file.arenas[0], .socket = file.socket};
    }
    if (!size.empty()) resize(choice.settings, size);
    return with_variables(std::move(choice));
  }

  std::string path = setting("HUGESLAB_CONFIG", hugeslab_default_config);
  std::string name = setting("HUGESLAB_ARENA", hugeslab_default_arena);
  std::string size = setting("HUGESLAB_SIZE");
};

}  // namespace

std::string config_path() {
  const std::string path = setting("HUGESLAB_CONFIG", hugeslab_default_config);
  return path.empty() ? config::kDefaultPath : path;
}

bool all_are_strict() {
  const std::string value = setting("HUGESLAB_STRICT");
  if (value == "1" || value == "true") return true;
  if (value.empty() || value == "0" || value == "false") return false;
  throw Error("HUGESLAB_STRICT is \"" + value + "\". Set it to 1 or 0, or unset it.");
}

Choice choose_malloc_arena() {
  const Asked asked;
  if (is_child_of_holder(asked.text(), asked.is_nothing())) {
    mark_as_child(asked.text());
    return for_child(with_variables(embedded(kChildBytes)));
  }
  Choice choice = asked.choice();
  if (choice.settings.children == config::Children::kPrivate) {
    mark_as_holder(asked.text());
    if (!choice.plain_will_do) mark_program();
  }
  return choice;
}

std::optional<Choice> choose_as_successor() {
  const Asked asked;
  if (!may_be_successor(asked.text())) return std::nullopt;
  Choice choice = asked.choice();
  return choice.plain_will_do ? std::nullopt : std::optional(for_child(std::move(choice)));
}

Choice choose_for_page_aligned(const Arena& arena) {
  Choice choice = {.settings = {}, .socket = {}, .lazy = true};
  choice.settings.name = "(page-aligned)";  // no arena of the file can have it
  choice.settings.where = arena.choice->settings.where;
  choice.settings.size = arena.bytes();
  choice.settings.backing = config::Backing::kThp;
  choice.settings.when_full = arena.choice->settings.when_full;
  choice.settings.strict = arena.choice->settings.strict;
  return choice;
}

}  // namespace hugeslab::process
