#include "process/holder.hpp"

#include <sys/auxv.h>

#include "os/file.hpp"

namespace hugeslab::process {
namespace {

constexpr int kDigestBits = 30;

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

// FNV-1a, folded. Not std::hash, since parent and child may have different C++ runtimes.
rlim_t digest(const std::string& text) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const unsigned char byte : text) hash = (hash ^ byte) * 0x100000001b3;
  return (hash ^ hash >> kDigestBits) % (1U << kDigestBits);
}

rlim_t limit_for(const std::string& who, const std::string& chosen) {
  return kMarkPrefix | digest(chosen) << kDigestBits | digest(who);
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

bool is_child_of_holder(const std::string& chosen, bool chose_nothing) {
  const std::string who = identity();
  if (const std::string_view mark = variable(kHolderVariable); mark.ends_with(chosen)) {
    return mark != who + chosen;
  }
  // A program that distrusts its caller's variables distrusts its limits too.
  rlimit limit = {};
  if (getauxval(AT_SECURE) != 0 || getrlimit(kHolderLimit, &limit) != 0) return false;
  const rlim_t differences = limit.rlim_cur ^ limit_for(who, chosen);
  const bool is_another = differences % (1U << kDigestBits) != 0;
  return is_mark(limit.rlim_cur) && is_another &&
         (chose_nothing || differences >> kDigestBits == 0);
}

// PAM resets limits, as in su and runuser. No process has this identity.
void mark_as_child(const std::string& chosen) {
  if (variable(kHolderVariable).empty()) export_variable(kHolderVariable, "0@0" + chosen);
}

void mark_as_holder(const std::string& chosen) {
  const std::string who = identity();
  export_variable(kHolderVariable, who + chosen);
  set_limit(limit_for(who, chosen));
}

}  // namespace hugeslab::process
