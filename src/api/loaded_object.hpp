// Reads the dynamic symbols of an object that the loader has mapped. dlsym can't look into a
// plug-in without dlopen, which needs memory, and damages the loader's state if there is none.
#pragma once

#include <link.h>

#include <optional>
#include <string_view>

namespace hugeslab::api {

class LoadedObject {
 public:
  static std::optional<LoadedObject> holding(const void* address);
  // The one that was loaded first.
  static std::optional<LoadedObject> defining(std::string_view name);
  // From the nearest caller outwards: where the first object that uses `name` gets it from.
  static std::optional<LoadedObject> serving_callers(std::string_view name);

  // Null if this object does not export the name.
  void* find(std::string_view name) const;
  const ElfW(Sym) * symbol(std::string_view name) const;
  // What its symbols' values are counted from.
  uintptr_t base() const { return map_->l_addr; }

 private:
  explicit LoadedObject(const link_map& map) : map_(&map) {}

  uintptr_t entry(ElfW(Sxword) tag) const;
  template <class T>
  const T* table(ElfW(Sxword) tag) const;
  const char* name_of(size_t symbol) const;
  void* bound_to(std::string_view name) const;

  const link_map* map_;
};

}  // namespace hugeslab::api
