#include "process/environment.hpp"

#include <sys/auxv.h>
#include <unistd.h>

#include <cstring>
#include <vector>

// Where the kernel put argc, which the arguments and then the variables follow.
extern "C" [[gnu::visibility("default")]] void* __libc_stack_end;

namespace hugeslab::process {
namespace {

constexpr char kFormerVariable[] = "HUGESLAB_FORMER";
static_assert(sizeof kFormerVariable == sizeof kHolderVariable &&
              sizeof kFormerVariable == sizeof kProgramVariable);

bool settled;
char** early_variables;  // with our exports, while libc has yet to set `environ`

char**& variables() {
  if (settled || environ != nullptr) return environ;
  if (early_variables == nullptr) {
    auto* const argc = static_cast<long*>(__libc_stack_end);
    early_variables = reinterpret_cast<char**>(argc + 1 + *argc + 1);
  }
  return early_variables;
}

bool has_name(std::string_view entry, std::string_view name) {
  return entry.starts_with(name) && entry.substr(name.size()).starts_with('=');
}

}  // namespace

std::string_view variable(std::string_view name) {
  if (getauxval(AT_SECURE) != 0) return {};
  for (char** entry = variables(); entry != nullptr && *entry != nullptr; ++entry) {
    if (has_name(*entry, name)) return *entry + name.size() + 1;
  }
  return {};
}

// Not setenv(): shells define their own, which must not be called before their main().
//
// A process title goes over the arguments and over those variables that follow them in memory
// without a break. So ours comes last, and an outdated one keeps its place under another name.
void export_variable(std::string_view name, const std::string& value) {
  const std::string wanted = std::string(name) + '=' + value;
  std::vector<char*> entries;
  for (char** entry = variables(); entry != nullptr && *entry != nullptr; ++entry) {
    if (*entry == wanted) return;
    if (has_name(*entry, name)) std::string_view(kFormerVariable).copy(*entry, name.size());
    entries.push_back(*entry);
  }
  entries.push_back(strdup(wanted.c_str()));
  entries.push_back(nullptr);
  variables() = (new std::vector(std::move(entries)))->data();
}

void settle_environment() {
  settled = true;
  for (char** entry = early_variables; entry != nullptr && *entry != nullptr; ++entry) {
    for (const std::string_view name : {kHolderVariable, kProgramVariable}) {
      if (has_name(*entry, name)) export_variable(name, *entry + name.size() + 1);
    }
  }
}

}  // namespace hugeslab::process
