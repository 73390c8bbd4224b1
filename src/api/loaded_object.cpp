#include "api/loaded_object.hpp"

#include <unwind.h>

#include <cstdint>
#include <span>

#include "os/find_object.hpp"

namespace hugeslab::api {
namespace {

// The start of DT_GNU_HASH. A filter, the buckets and the symbols' hashes follow.
struct HashHeader {
  uint32_t buckets;
  uint32_t first_symbol;
  uint32_t filter_words;
  uint32_t filter_shift;
};

struct Search {
  std::string_view name;
  std::optional<LoadedObject> found = {};
};

}  // namespace

std::optional<LoadedObject> LoadedObject::holding(const void* address) {
  dl_find_object result = {};
  if (_dl_find_object(const_cast<void*>(address), &result) != 0) return std::nullopt;
  if (result.dlfo_link_map->l_ld == nullptr) return std::nullopt;
  return LoadedObject(*result.dlfo_link_map);
}

std::optional<LoadedObject> LoadedObject::defining(std::string_view name) {
  Search search = {name};
  dl_iterate_phdr(
      [](dl_phdr_info* info, size_t, void* argument) {
        auto& [name, found] = *static_cast<Search*>(argument);
        const auto object = holding(info->dlpi_phdr);
        if (object && object->find(name) != nullptr) found = object;
        return found ? 1 : 0;
      },
      &search);
  return search.found;
}

std::optional<LoadedObject> LoadedObject::serving_callers(std::string_view name) {
  Search search = {name};
  _Unwind_Backtrace(
      [](_Unwind_Context* frame, void* argument) {
        auto& [name, found] = *static_cast<Search*>(argument);
        const auto caller = holding(reinterpret_cast<void*>(_Unwind_GetIP(frame)));
        if (caller) found = holding(caller->bound_to(name));
        return found ? _URC_END_OF_STACK : _URC_NO_REASON;
      },
      &search);
  return search.found;
}

void* LoadedObject::find(std::string_view name) const {
  const ElfW(Sym)* const found = symbol(name);
  return found != nullptr ? reinterpret_cast<void*>(base() + found->st_value) : nullptr;
}

const ElfW(Sym) * LoadedObject::symbol(std::string_view name) const {
  const auto* const header = table<HashHeader>(DT_GNU_HASH);
  if (header == nullptr || header->buckets == 0) return nullptr;
  const auto* const buckets = reinterpret_cast<const uint32_t*>(
      reinterpret_cast<const ElfW(Addr)*>(header + 1) + header->filter_words);
  const uint32_t* const hashes = buckets + header->buckets;

  uint32_t hash = 5381;
  for (const unsigned char letter : name) hash = hash * 33 + letter;
  for (uint32_t index = buckets[hash % header->buckets]; index != 0; ++index) {
    const ElfW(Sym)& each = table<ElfW(Sym)>(DT_SYMTAB)[index];
    if (each.st_shndx != SHN_UNDEF && name == name_of(index)) return &each;
    if ((hashes[index - header->first_symbol] & 1) != 0) break;  // the last of its bucket
  }
  return nullptr;
}

uintptr_t LoadedObject::entry(ElfW(Sxword) tag) const {
  for (const ElfW(Dyn)* each = map_->l_ld; each->d_tag != DT_NULL; ++each) {
    if (each->d_tag == tag) return each->d_un.d_val;
  }
  return 0;
}

// The loader turns these offsets into addresses, unless the section is read-only, as the vDSO's is.
template <class T>
const T* LoadedObject::table(ElfW(Sxword) tag) const {
  const uintptr_t value = entry(tag);
  return reinterpret_cast<const T*>(value != 0 && value < map_->l_addr ? map_->l_addr + value
                                                                       : value);
}

const char* LoadedObject::name_of(size_t symbol) const {
  return table<char>(DT_STRTAB) + table<ElfW(Sym)>(DT_SYMTAB)[symbol].st_name;
}

// What the loader put into the object's pointer to `name`. Such pointers are never bound lazily.
void* LoadedObject::bound_to(std::string_view name) const {
  const std::span all(table<ElfW(Rela)>(DT_RELA), entry(DT_RELASZ) / sizeof(ElfW(Rela)));
  for (const ElfW(Rela) & relocation : all.subspan(entry(DT_RELACOUNT))) {
    if (name == name_of(ELF64_R_SYM(relocation.r_info))) {
      return *reinterpret_cast<void**>(map_->l_addr + relocation.r_offset);
    }
  }
  return nullptr;
}

}  // namespace hugeslab::api
