// Names for the code addresses of another process, from its files through elfutils.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "os/file.hpp"

namespace hugeslab::cli {

class Symbols {
 public:
  struct Mapping {
    uint64_t start = 0;
    uint64_t end = 0;
    uint64_t offset = 0;  // in the file
    uint64_t inode = 0;
    std::string path;
    std::string build_id;
    bool is_readable = false;
  };
  struct Function {
    std::string name;
    std::string symbol;  // the name before demangling
    std::string source;  // empty without debug information
    int line = 0;
  };
  struct Location {
    // The functions' names, or else the file and offset; the innermost first. Safe to print.
    std::vector<std::string> labels() const;

    const Mapping* mapping = nullptr;
    uint64_t offset = 0;              // as addr2line takes it; without a mapping, the address
    std::vector<Function> functions;  // more than one where calls were inlined; innermost first
  };

  // `maps` is the text of /proc/THREAD/maps. The files are opened now, in case the process ends.
  Symbols(pid_t thread, const std::string& maps);
  ~Symbols();

  // Those of code, the program's own first.
  const std::vector<Mapping>& mappings() const { return mappings_; }
  const Location& locate(uint64_t address);

 private:
  class File;

  os::Fd root_;  // of the process's file system
  std::vector<Mapping> mappings_;
  std::map<uint64_t, std::unique_ptr<File>> files_;  // by the start of the mapping
  std::map<uint64_t, Location> locations_;
};

}  // namespace hugeslab::cli
