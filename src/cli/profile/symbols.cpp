#include "cli/profile/symbols.hpp"

#include <cxxabi.h>
#include <dwarf.h>
#include <elfutils/libdwfl.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <span>
#include <sstream>

#include "cli/common/text.hpp"
#include "os/file.hpp"

namespace hugeslab::cli {
namespace {

template <class T>
using Allocated = std::unique_ptr<T, decltype([](void* block) { std::free(block); })>;

Symbols::Function function_named(std::string symbol) {
  // A version, and the compiler's marks on its copies and pieces of a function.
  for (const char* suffix :
       {"@", ".cold", ".constprop.", ".isra.", ".llvm.", ".lto_priv.", ".part."}) {
    symbol.resize(std::min(symbol.size(), symbol.find(suffix)));
  }
  // Else a C function called "f" would be "float".
  const Allocated<char> name(symbol.starts_with("_Z")
                                 ? abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, nullptr)
                                 : nullptr);
  return {name != nullptr ? name.get() : symbol, symbol, "", 0};
}

// The very file that is mapped, which an upgrade may have replaced or a container may hide.
os::Fd open_mapped(pid_t thread, const Symbols::Mapping& mapping) {
  const std::string process = fmt::format("/proc/{}/", thread);
  const std::string exact =
      fmt::format("{}map_files/{:x}-{:x}", process, mapping.start, mapping.end);
  for (const std::string& path :
       {exact, process + "root" + mapping.path, mapping.path, process + "exe"}) {
    // The process chose the path, and opening a device or a pipe has effects.
    const os::Fd name(open(path.c_str(), O_PATH | O_CLOEXEC));
    struct stat file = {};
    if (!name || fstat(name.get(), &file) != 0 || !S_ISREG(file.st_mode)) continue;
    if (path != exact && file.st_ino != mapping.inode) continue;
    return os::Fd(open(fmt::format("/proc/self/fd/{}", name.get()).c_str(), O_RDONLY | O_CLOEXEC));
  }
  return {};
}

std::vector<Symbols::Mapping> code_mappings(const std::string& maps) {
  std::vector<Symbols::Mapping> mappings;
  std::istringstream lines(maps);
  for (std::string line; std::getline(lines, line);) {
    Symbols::Mapping mapping;
    std::string permissions, device;
    char dash = 0;
    std::istringstream fields(line);
    fields >> std::hex >> mapping.start >> dash >> mapping.end >> permissions >> mapping.offset >>
        device >> std::dec >> mapping.inode >> std::ws;
    std::getline(fields, mapping.path);
    if (permissions.find('x') != std::string::npos && mapping.path.starts_with('/')) {
      mappings.push_back(std::move(mapping));
    }
  }
  return mappings;
}

}  // namespace

// An ELF file at the addresses that it was linked for.
class Symbols::File {
 public:
  File(const std::string& path, os::Fd file) {
    module_ = dwfl_report_elf(session_.get(), path.c_str(), path.c_str(), file.get(), 0, true);
    if (module_ != nullptr) file.release();
    dwfl_report_end(session_.get(), nullptr, nullptr);
  }

  bool is_elf() const { return module_ != nullptr; }

  std::string build_id() const {
    const unsigned char* bytes = nullptr;
    GElf_Addr unused = 0;
    const int length = std::max(dwfl_module_build_id(module_, &bytes, &unused), 0);
    return fmt::format("{:02x}", fmt::join(std::span(bytes, length), ""));
  }

  uint64_t address_of(uint64_t offset) const {
    GElf_Addr bias = 0;
    Elf* const elf = dwfl_module_getelf(module_, &bias);
    GElf_Phdr segment;
    for (int index = 0; gelf_getphdr(elf, index, &segment) != nullptr; ++index) {
      if (segment.p_type == PT_LOAD && offset - segment.p_offset < segment.p_filesz) {
        return offset - segment.p_offset + segment.p_vaddr;
      }
    }
    return offset;
  }

  std::vector<Function> functions_at(uint64_t address) const {
    GElf_Off into = 0;
    GElf_Sym symbol;
    const char* const name =
        dwfl_module_addrinfo(module_, address, &into, &symbol, nullptr, nullptr, nullptr);
    // In a stripped file, the nearest symbol below is often another function.
    if (name == nullptr || into >= symbol.st_size) return {};

    int line = 0;
    const char* source = dwfl_lineinfo(dwfl_module_getsrc(module_, address), nullptr, &line,
                                       nullptr, nullptr, nullptr);
    std::vector<Function> functions;
    const auto add = [&](const char* symbol_name) {
      Function& function = functions.emplace_back(function_named(symbol_name));
      function.source = source != nullptr ? source : "";
      function.line = line;
    };
    for (const InlinedCall& call : inlined_calls(address)) {
      add(call.symbol);
      source = call.source;
      line = call.line;
    }
    add(name);
    return functions;
  }

 private:
  struct InlinedCall {
    const char* symbol;
    const char* source;  // of the caller
    int line;
  };

  std::vector<InlinedCall> inlined_calls(uint64_t address) const {
    Dwarf_Addr bias = 0;
    Dwarf_Die* const unit = dwfl_module_addrdie(module_, address, &bias);
    Dwarf_Die* found = nullptr;
    if (dwarf_getscopes(unit, address - bias, &found) <= 0) return {};
    // Those scopes lead to where the innermost function was defined; these, to where it was called.
    const Allocated<Dwarf_Die> innermost(found);
    const int count = dwarf_getscopes_die(innermost.get(), &found);
    if (count <= 0) return {};
    const Allocated<Dwarf_Die> scopes(found);
    Dwarf_Files* sources = nullptr;
    dwarf_getsrcfiles(unit, &sources, nullptr);

    std::vector<InlinedCall> calls;
    for (Dwarf_Die& scope : std::span(scopes.get(), count)) {
      if (dwarf_tag(&scope) != DW_TAG_inlined_subroutine) continue;
      Dwarf_Attribute attribute;
      const auto get = [&](unsigned key) { return dwarf_attr_integrate(&scope, key, &attribute); };
      const char* symbol = dwarf_formstring(get(DW_AT_linkage_name));
      if (symbol == nullptr) symbol = dwarf_diename(&scope);
      Dwarf_Word source = 0, line = 0;
      dwarf_formudata(get(DW_AT_call_file), &source);
      dwarf_formudata(get(DW_AT_call_line), &line);
      if (symbol == nullptr) continue;
      calls.push_back(
          {symbol, dwarf_filesrc(sources, source, nullptr, nullptr), static_cast<int>(line)});
    }
    return calls;
  }

  static constexpr Dwfl_Callbacks kCallbacks = {
      dwfl_build_id_find_elf, dwfl_standard_find_debuginfo, dwfl_offline_section_address, nullptr};
  std::unique_ptr<Dwfl, decltype(&dwfl_end)> session_{dwfl_begin(&kCallbacks), dwfl_end};
  Dwfl_Module* module_ = nullptr;
};

Symbols::Symbols(pid_t thread, const std::string& maps) : mappings_(code_mappings(maps)) {
  std::error_code gone;
  const std::string program =
      std::filesystem::read_symlink(fmt::format("/proc/{}/exe", thread), gone);
  std::ranges::sort(mappings_, {}, [&](const Mapping& each) {
    return std::pair(each.path != program, each.start);
  });

  for (Mapping& mapping : mappings_) {
    constexpr std::string_view kDeleted = " (deleted)";
    if (mapping.path.ends_with(kDeleted))
      mapping.path.resize(mapping.path.size() - kDeleted.size());
    os::Fd descriptor = open_mapped(thread, mapping);
    if (!descriptor) continue;
    mapping.is_readable = true;
    auto file = std::make_unique<File>(mapping.path, std::move(descriptor));
    if (!file->is_elf()) continue;
    mapping.build_id = file->build_id();
    files_[mapping.start] = std::move(file);
  }
}

Symbols::~Symbols() = default;

const Symbols::Location& Symbols::locate(uint64_t address) {
  const auto [entry, is_new] = locations_.try_emplace(address);
  Location& location = entry->second;
  if (!is_new) return location;

  location.offset = address;
  const auto mapping = std::ranges::find_if(
      mappings_, [&](const Mapping& each) { return each.start <= address && address < each.end; });
  if (mapping == mappings_.end()) return location;
  location.mapping = &*mapping;
  location.offset = address - mapping->start + mapping->offset;
  if (const auto file = files_.find(mapping->start); file != files_.end()) {
    location.offset = file->second->address_of(location.offset);
    location.functions = file->second->functions_at(location.offset);
  }
  return location;
}

std::vector<std::string> Symbols::Location::labels() const {
  std::vector<std::string> labels;
  labels.reserve(functions.size());
  for (const Function& function : functions) labels.push_back(printable(function.name));
  if (!labels.empty()) return labels;
  if (mapping == nullptr) return {fmt::format("{:#x}", offset)};
  return {fmt::format("{}+{:#x}", printable(basename(mapping->path.c_str())), offset)};
}

}  // namespace hugeslab::cli
