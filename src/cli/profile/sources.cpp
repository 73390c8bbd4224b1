#include "cli/profile/sources.hpp"

#include <dwarf.h>

#include <algorithm>

namespace hugeslab::cli {
namespace {

constexpr int kMaxNesting = 256;  // another process has chosen the file

// Adds the scopes below `parent` that hold the address, the innermost first. False if none does.
bool find_scopes(Dwarf_Die& parent, Dwarf_Addr address, int nesting, std::vector<Dwarf_Die>& out) {
  Dwarf_Die child;
  if (nesting == kMaxNesting || dwarf_child(&parent, &child) != 0) return false;
  do {
    const int tag = dwarf_tag(&child);
    if (dwarf_haspc(&child, address) > 0) {
      find_scopes(child, address, nesting + 1, out);
      out.push_back(child);
      return true;
    }
    // These have no addresses of their own, and may hold functions that do.
    const bool holds_functions = tag == DW_TAG_namespace || tag == DW_TAG_structure_type ||
                                 tag == DW_TAG_class_type || tag == DW_TAG_subprogram;
    if (holds_functions && find_scopes(child, address, nesting + 1, out)) return true;
  } while (dwarf_siblingof(&child, &child) == 0);
  return false;
}

}  // namespace

Sources::Sources(Dwarf* dwarf) {
  Dwarf_Die unit;
  for (Dwarf_CU* at = nullptr;
       dwarf_get_units(dwarf, at, &at, nullptr, nullptr, &unit, nullptr) == 0;) {
    Dwarf_Addr base = 0, start = 0, end = 0;
    for (ptrdiff_t next = 0; (next = dwarf_ranges(&unit, next, &base, &start, &end)) > 0;) {
      // The linker moves the ranges of code that it drops to zero.
      if (start != 0 && start < end) ranges_.push_back({start, end, unit});
    }
  }
  std::ranges::sort(ranges_, {}, &Range::start);
}

Sources::Position Sources::position_of(Dwarf_Addr address) const {
  const auto after = std::ranges::upper_bound(ranges_, address, {}, &Range::start);
  if (after == ranges_.begin() || address >= after[-1].end) return {};
  Dwarf_Die unit = after[-1].unit;

  Position position;
  Dwarf_Line* const line = dwarf_getsrc_die(&unit, address);
  position.line.file = dwarf_linesrc(line, nullptr, nullptr);
  dwarf_lineno(line, &position.line.number);

  Dwarf_Files* files = nullptr;
  dwarf_getsrcfiles(&unit, &files, nullptr);
  std::vector<Dwarf_Die> scopes;
  find_scopes(unit, address, 0, scopes);
  for (Dwarf_Die& scope : scopes) {
    if (dwarf_tag(&scope) != DW_TAG_inlined_subroutine) continue;
    Dwarf_Attribute attribute;
    const auto get = [&](unsigned key) { return dwarf_attr_integrate(&scope, key, &attribute); };
    const char* symbol = dwarf_formstring(get(DW_AT_linkage_name));
    if (symbol == nullptr) symbol = dwarf_diename(&scope);
    if (symbol == nullptr) continue;
    Dwarf_Word file = 0, number = 0;
    dwarf_formudata(get(DW_AT_call_file), &file);
    dwarf_formudata(get(DW_AT_call_line), &number);
    position.calls.push_back(
        {symbol, {dwarf_filesrc(files, file, nullptr, nullptr), static_cast<int>(number)}});
  }
  return position;
}

}  // namespace hugeslab::cli
