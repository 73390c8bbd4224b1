#include "process/holder.hpp"

#include <sys/auxv.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <csignal>

#include "config/values.hpp"
#include "os/file.hpp"

namespace hugeslab::process {
namespace {

constexpr int kDigestBits = 30;

constinit Identity the_holder;
rlim_t its_choice;

// Of /proc/PID/stat, counted from 1. The second is the program's name, and may be anything.
std::string_view field_of(std::string_view stat, int field) {
  size_t space = stat.rfind(')');
  for (int passed = 2; passed < field && space != std::string::npos; ++passed) {
    space = stat.find(' ', space + 1);
  }
  return space == std::string::npos ? ""
                                    : stat.substr(space + 1, stat.find(' ', space + 1) - space - 1);
}

std::string stat_of(pid_t pid) {
  const std::string name = pid == getpid() ? "self" : std::to_string(pid);
  return os::read_file("/proc/" + name + "/stat").value_or("");
}

unsigned long long start_in(std::string_view stat) {
  return config::to_number<unsigned long long>(field_of(stat, 22)).value_or(0);
}

std::string text_of(const Identity& who) {
  return std::to_string(who.pid) + '@' + std::to_string(who.started);
}

// Without its folder, which an upgrade may change.
std::string program_name() {
  char path[PATH_MAX];
  const std::string_view whole(path,
                               std::max<ssize_t>(readlink("/proc/self/exe", path, sizeof path), 0));
  return std::string(whole.substr(whole.rfind('/') + 1));
}

// FNV-1a, folded. Not std::hash, since parent and child may have different C++ runtimes.
rlim_t digest(const std::string& text) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const unsigned char byte : text) hash = (hash ^ byte) * 0x100000001b3;
  return (hash ^ hash >> kDigestBits) % (1U << kDigestBits);
}

rlim_t limit_for(const Identity& who, rlim_t choice) {
  return kMarkPrefix | choice << kDigestBits | digest(text_of(who));
}

// A program that distrusts its caller's variables distrusts its limits too.
rlim_t inherited_limit() {
  rlimit limit = {};
  return getauxval(AT_SECURE) == 0 && getrlimit(kHolderLimit, &limit) == 0 ? limit.rlim_cur : 0;
}

// A limit that somebody has set on purpose stays.
void set_limit(rlim_t mark) {
  rlimit limit = {};
  if (getrlimit(kHolderLimit, &limit) != 0) return;
  if (limit.rlim_cur != RLIM_INFINITY && !is_mark(limit.rlim_cur)) return;
  limit.rlim_cur = mark;
  setrlimit(kHolderLimit, &limit);
}

}  // namespace

Identity Identity::of_self() { return {getpid(), start_in(stat_of(getpid()))}; }

// A process whose first thread has ended looks like a zombie too, but has others.
bool Identity::has_ended() const {
  if (pid == getppid()) return false;
  if (kill(pid, 0) != 0 && errno == ESRCH) return true;
  const std::string stat = stat_of(pid);
  if (stat.empty()) return false;  // /proc may hide it
  return start_in(stat) != started || (field_of(stat, 3) == "Z" && field_of(stat, 20) == "1");
}

bool is_child_of_holder(const std::string& chosen, bool chose_nothing) {
  const Identity self = Identity::of_self();
  const rlim_t limit = inherited_limit();
  const rlim_t differences = limit ^ limit_for(self, digest(chosen));
  if (differences == 0) return false;
  if (const std::string_view mark = variable(kHolderVariable); mark.ends_with(chosen)) {
    return mark != text_of(self) + chosen;
  }
  const bool is_another = differences % (1U << kDigestBits) != 0;
  return is_mark(limit) && is_another && (chose_nothing || differences >> kDigestBits == 0);
}

// PAM resets limits, as in su and runuser. No process has this identity.
void mark_as_child(const std::string& chosen) {
  if (variable(kHolderVariable).empty()) export_variable(kHolderVariable, "0@0" + chosen);
}

void mark_as_holder(const std::string& chosen) {
  its_choice = digest(chosen);
  mark_as_heir();
  export_variable(kHolderVariable, text_of(the_holder) + chosen);
}

void mark_as_heir() {
  the_holder = Identity::of_self();
  set_limit(limit_for(the_holder, its_choice));
}

void mark_program() { export_variable(kProgramVariable, program_name()); }

bool may_be_successor(const std::string& chosen) {
  const std::string_view program = variable(kProgramVariable);
  if (program.empty() || program != program_name()) return false;
  its_choice = digest(chosen);
  // A parent that has inherited the arena is not in the variable.
  the_holder = {getppid(), start_in(stat_of(getppid()))};
  if (inherited_limit() == limit_for(the_holder, its_choice)) return true;
  const std::string mark(variable(kHolderVariable));
  char* end = nullptr;
  the_holder.pid = static_cast<pid_t>(std::strtol(mark.c_str(), &end, 10));
  if (*end != '@') return false;
  the_holder.started = std::strtoull(end + 1, &end, 10);
  return the_holder.pid > 0 && end == chosen;
}

const Identity& holder() { return the_holder; }

}  // namespace hugeslab::process
