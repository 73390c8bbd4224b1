// jemalloc's mallctl: from a name or a MIB to its control.
#include <charconv>

#include "api/blocks.hpp"
#include "api/controls.hpp"
#include "api/created.hpp"

using namespace hugeslab;
using namespace api::controls;

namespace {

// A MIB has the number of the control in place of each word, and an index as it is. So a caller
// can change an index in a MIB, as with jemalloc. A name may stop short of a control's.
bool translate(const Path& name, size_t* mib) {
  const auto matches = [&](const Control& control) {
    if (name.depth > control.path.depth) return false;
    for (size_t level = 0; level < name.depth; ++level) {
      const std::string_view part = name.parts[level];
      if (control.path.is_index(level)) {
        const auto [end, error] = std::from_chars(part.begin(), part.end(), mib[level]);
        if (error != std::errc() || end != part.end()) return false;
      } else {
        if (part != control.path.parts[level]) return false;
        mib[level] = &control - all().data();
      }
    }
    return true;
  };
  return std::ranges::any_of(all(), matches);
}

int answer(std::span<const size_t> mib, Call call) {
  if (mib.empty() || mib[0] >= all().size()) return ENOENT;
  const Control& control = all()[mib[0]];
  if (mib.size() != control.path.depth) return ENOENT;
  for (size_t level = 1; level < mib.size(); ++level) {
    const size_t index = mib[level];
    if (!control.path.is_index(level)) {
      if (index != mib[0]) return ENOENT;
    } else if (control.path.parts[level] == "<bin>") {
      if (index >= heap::kLastClass) return ENOENT;
      call.tag = index + 1;
    } else {
      const size_t count = api::created::count();  // as an index, the older way to say all
      if (index > count && index != kAllArenas && index != kDestroyedArenas) return ENOENT;
      call.arena = index == count ? kAllArenas : index;
    }
  }
  return control.answer(call);
}

}  // namespace

extern "C" {

HUGESLAB_EXPORT int mallctl(const char* name, void* old_value, size_t* old_size, void* new_value,
                            size_t new_size) noexcept {
  const Path path(name);
  size_t mib[kMaxDepth];
  if (!translate(path, mib)) return ENOENT;
  return answer({mib, path.depth}, {old_value, old_size, new_value, new_size});
}

HUGESLAB_EXPORT int mallctlnametomib(const char* name, size_t* mib, size_t* depth) noexcept {
  const Path path(name);
  size_t whole[kMaxDepth];
  if (!translate(path, whole)) return ENOENT;
  *depth = std::min(*depth, path.depth);
  std::copy_n(whole, *depth, mib);
  return 0;
}

HUGESLAB_EXPORT int mallctlbymib(const size_t* mib, size_t depth, void* old_value, size_t* old_size,
                                 void* new_value, size_t new_size) noexcept {
  return answer({mib, depth}, {old_value, old_size, new_value, new_size});
}

}  // extern "C"
