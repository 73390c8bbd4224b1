#include "profile/exported.hpp"

#include <cerrno>
#include <cstring>

#include "os/find_object.hpp"

namespace hugeslab::profile {
namespace {

template <class Entry>
const Entry* dynamic_table(const link_map& object, ElfW(Sxword) tag) {
  for (const ElfW(Dyn)* entry = object.l_ld; entry != nullptr && entry->d_tag != DT_NULL; ++entry) {
    if (entry->d_tag != tag) continue;
    // The loader has added the base, unless the section is read-only.
    const uintptr_t address = entry->d_un.d_ptr;
    return reinterpret_cast<const Entry*>(address < object.l_addr ? address + object.l_addr
                                                                  : address);
  }
  return nullptr;
}

// Only the hash table knows which symbols there are: each bucket leads to a chain of them.
const char* function_at(const link_map& object, uintptr_t offset) {
  struct GnuHash {
    uint32_t buckets, first_symbol, bloom_words, bloom_shift;
  };
  const auto* const hash = dynamic_table<GnuHash>(object, DT_GNU_HASH);
  const auto* const symbols = dynamic_table<ElfW(Sym)>(object, DT_SYMTAB);
  const auto* const names = dynamic_table<char>(object, DT_STRTAB);
  if (hash == nullptr || symbols == nullptr || names == nullptr) return "";
  const auto* const bloom = reinterpret_cast<const ElfW(Addr)*>(hash + 1);
  const auto* const buckets = reinterpret_cast<const uint32_t*>(bloom + hash->bloom_words);
  const uint32_t* const chains = buckets + hash->buckets;
  for (uint32_t bucket = 0; bucket < hash->buckets; ++bucket) {
    for (uint32_t index = buckets[bucket]; index != 0; ++index) {
      const ElfW(Sym)& symbol = symbols[index];
      if (ELF64_ST_TYPE(symbol.st_info) == STT_FUNC && offset - symbol.st_value < symbol.st_size) {
        return names + symbol.st_name;
      }
      if (chains[index - hash->first_symbol] % 2 != 0) break;
    }
  }
  return "";
}

}  // namespace

Place place_of(uintptr_t address) {
  dl_find_object found = {};
  if (_dl_find_object(reinterpret_cast<void*>(address), &found) != 0) return {"", "", address};
  const link_map& object = *found.dlfo_link_map;
  const uintptr_t offset = address - object.l_addr;
  return {function_at(object, offset),
          object.l_name[0] != '\0' ? basename(object.l_name) : program_invocation_short_name,
          offset};
}

}  // namespace hugeslab::profile
