#include "process/backing.hpp"

#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "lease/client.hpp"
#include "os/error.hpp"
#include "os/host.hpp"
#include "os/log.hpp"
#include "os/memory.hpp"

namespace hugeslab::process {
namespace {

void fall_back_or_throw(Arena& arena, const Error& error, const char* instead) {
  if (arena.choice->settings.if_unavailable != config::IfUnavailable::kThp) throw error;
  os::log("%s Using %s instead, as if_unavailable allows.", error.what(), instead);
  arena.note_fallback(error.what());
}

size_t anonymous_page_size(Arena& arena) {
  if (arena.choice->lazy) return os::page_size();
  const auto obstacle = os::thp_obstacle();
  if (!obstacle) return kHugePage;
  if (!arena.choice->plain_will_do || arena.choice->settings.strict) {
    const config::Arena& settings = arena.choice->settings;
    const std::string reason =
        settings.where + ": arena \"" + settings.name +
        "\" needs transparent huge pages, which are off: " + obstacle->cause + ". " + obstacle->fix;
    fall_back_or_throw(arena, Error(reason, ENOTSUP), "small pages");
  }
  return os::page_size();
}

// With this the daemon keeps the instance for the next program of this process.
// Not for an arena whose free memory a device may write, nor for a program that has gained
// privilege: the one before it may have passed the file on.
std::string layout_of(const Choice& choice) {
  if (choice.fenced || getauxval(AT_SECURE) != 0) return "";
  return HUGESLAB_VERSION " " + std::to_string(sizeof(heap::Node));
}

// Zeroing would not do for the pages that the last program used: a pipe, a socket or a device that
// it lent them to may still read or write them.
void renew_used_pages(const Choice& choice, const lease::Instance& instance) {
  const config::Plan& plan = instance.plan;
  struct stat file = {};
  if (fstat(instance.file.get(), &file) != 0) throw_errno("fstat of an instance");
  char* const start = instance.map(plan, PROT_READ);
  if (start == nullptr) throw_errno("can't map the instance");
  std::vector<std::vector<bool>> used;
  for (const heap::NodeMemory& part : back_to_back(start, plan)) {
    used.push_back(heap::Node::used_pages(part, plan.page_size));
  }
  munmap(start, plan.bytes());

  for (size_t index = 0; index < plan.size(); ++index) {
    const std::vector<bool>& pages = used[index];
    for (auto from = pages.begin(); (from = std::find(from, pages.end(), true)) != pages.end();) {
      const auto to = std::find(from, pages.end(), false);
      lease::renew(choice.socket,
                   {choice.settings.name, file.st_ino, plan[index].node,
                    static_cast<size_t>(from - pages.begin()), static_cast<size_t>(to - from)});
      from = to;
    }
  }
}

lease::Instance acquire(const Choice& choice) {
  const config::Arena& settings = choice.settings;
  if (settings.backing != config::Backing::kReserved) {
    return lease::fill(settings, config::plan(settings, os::read_topology()));
  }
  lease::Instance instance =
      lease::acquire(choice.socket, {.arena = settings.name, .layout = layout_of(choice)});
  try {
    if (instance.resumed) renew_used_pages(choice, instance);
    return instance;
  } catch (const Error&) {  // the daemon was restarted, say
    instance = {};
    return lease::acquire(choice.socket, {settings.name});
  }
}

}  // namespace

lease::Instance acquire_for_child(const Arena& arena) {
  const config::Arena& settings = arena.choice->settings;
  return settings.backing == config::Backing::kReserved
             ? lease::acquire(arena.choice->socket, {settings.name, arena.ranges.plan()})
             : lease::fill(settings, arena.ranges.plan());
}

bool may_inherit(const Arena& arena) {
  return arena.is_child && !arena.choice->plain_will_do &&
         arena.choice->settings.children == config::Children::kPrivate &&
         (arena.backing == Backing::kCopy || arena.choice->for_child);
}

lease::Instance acquire_for_heir(const Arena& arena) {
  const config::Arena& settings = arena.choice->settings;
  const bool on_pool = settings.backing != config::Backing::kThp;
  if (const auto obstacle = on_pool ? os::leased_child_obstacle() : os::thp_obstacle()) {
    throw Error(obstacle->cause + ". " + obstacle->fix, ENOTSUP);
  }
  if (!on_pool) return {};
  return settings.backing == config::Backing::kReserved
             ? lease::acquire(
                   arena.choice->socket,
                   {.arena = settings.name, .at_least = arena.ranges.plan(), .spare = true})
             : lease::fill_spare(settings, arena.ranges.plan());
}

void note_backing(Arena& arena, const lease::Instance& instance) {
  const bool leased = arena.choice->settings.backing == config::Backing::kReserved;
  arena.backing = !instance.file ? Backing::kThp : leased ? Backing::kReserved : Backing::kHugetlb;
  arena.page_size = instance.plan.page_size;
}

lease::Instance obtain_backing(Arena& arena) {
  const config::Arena& settings = arena.choice->settings;
  if (const auto obstacle = arena.choice->lazy ? std::nullopt : os::populate_obstacle()) {
    throw Error(obstacle->cause + ". " + obstacle->fix, ENOTSUP);
  }
  if (settings.backing != config::Backing::kThp && !arena.choice->for_child) {
    try {
      lease::require_kernel(settings);
      lease::Instance instance = acquire(*arena.choice);
      note_backing(arena, instance);
      return instance;
    } catch (const Error& error) {
      fall_back_or_throw(arena, error, "transparent huge pages");
    }
  }
  arena.backing = Backing::kThp;
  arena.page_size = anonymous_page_size(arena);
  return {};
}

}  // namespace hugeslab::process
