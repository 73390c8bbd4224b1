// From an address to the source, by a file's DWARF.
#pragma once

#include <elfutils/libdw.h>

#include <vector>

namespace hugeslab::cli {

// elfutils finds an address through .debug_aranges, which Clang does not write, and does not look
// for functions inside namespaces, where Clang and rustc put them.
class Sources {
 public:
  struct Line {
    const char* file = nullptr;
    int number = 0;
  };
  struct InlinedCall {
    const char* symbol;  // of the callee
    Line line;           // in the caller
  };
  struct Position {
    Line line;
    std::vector<InlinedCall> calls;  // the innermost first
  };

  // Takes null.
  explicit Sources(Dwarf* dwarf);

  Position position_of(Dwarf_Addr address) const;

 private:
  struct Range {
    Dwarf_Addr start;
    Dwarf_Addr end;
    Dwarf_Die unit;
  };

  std::vector<Range> ranges_;  // ascending
};

}  // namespace hugeslab::cli
