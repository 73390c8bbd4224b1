#include "cli/profile/symbols.hpp"

#include <elfutils/libdwfl.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <optional>
#include <span>
#include <sstream>

#include "cli/common/text.hpp"
#include "cli/profile/debug_files.hpp"
#include "cli/profile/sources.hpp"

#define HAVE_DECL_BASENAME 1
#include <libiberty/demangle.h>

namespace hugeslab::cli {
namespace {

Symbols::Function function_named(std::string symbol) {
  // A version, and the compiler's marks on its copies and pieces of a function.
  for (const char* suffix :
       {"@", ".cold", ".constprop.", ".isra.", ".llvm.", ".lto_priv.", ".part."}) {
    symbol.resize(std::min(symbol.size(), symbol.find(suffix)));
  }
  // C++, and both of Rust's schemes.
  const std::unique_ptr<char, decltype(&std::free)> name(
      cplus_demangle(symbol.c_str(), DMGL_AUTO | DMGL_PARAMS | DMGL_ANSI), std::free);
  return {name != nullptr ? name.get() : symbol, symbol, "", 0};
}

// The very file that is mapped, which an upgrade may have replaced or a container may hide.
os::Fd open_mapped(pid_t thread, const Symbols::Mapping& mapping) {
  const std::string process = fmt::format("/proc/{}/", thread);
  const std::string exact =
      fmt::format("{}map_files/{:x}-{:x}", process, mapping.start, mapping.end);
  for (const std::string& path :
       {exact, process + "root" + mapping.path, mapping.path, process + "exe"}) {
    const os::Fd name(open(path.c_str(), O_PATH | O_CLOEXEC));
    struct stat file = {};
    if (fstat(name.get(), &file) != 0 || (path != exact && file.st_ino != mapping.inode)) continue;
    if (os::Fd opened = open_if_regular(name)) return opened;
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
  File(const os::Fd& root, const std::string& path, os::Fd file) : root_(root) {
    module_ = dwfl_report_elf(session_.get(), path.c_str(), path.c_str(), file.get(), 0, true);
    dwfl_report_end(session_.get(), nullptr, nullptr);
    if (module_ == nullptr) return;
    file.release();
    void** owner = nullptr;
    dwfl_module_info(module_, &owner, nullptr, nullptr, nullptr, nullptr, nullptr, nullptr);
    *owner = this;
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

  std::vector<Function> functions_at(uint64_t address) {
    GElf_Off into = 0;
    GElf_Sym symbol;
    const char* const name =
        dwfl_module_addrinfo(module_, address, &into, &symbol, nullptr, nullptr, nullptr);
    // In a stripped file, the nearest symbol below is often another function.
    if (name == nullptr || into >= symbol.st_size) return {};

    if (!sources_) sources_.emplace(dwfl_module_getdwarf(module_, &bias_));
    const Sources::Position position = sources_->position_of(address - bias_);
    Sources::Line line = position.line;
    std::vector<Function> functions;
    const auto add = [&](const char* symbol_name) {
      Function& function = functions.emplace_back(function_named(symbol_name));
      function.source = line.file != nullptr ? line.file : "";
      function.line = line.number;
    };
    for (const Sources::InlinedCall& call : position.calls) {
      add(call.symbol);
      line = call.line;
    }
    add(name);
    return functions;
  }

 private:
  // First as the process sees the files, which in a container is not as we do.
  static int find_debuginfo(Dwfl_Module* module, void** owner, const char* name, Dwarf_Addr base,
                            const char* path, const char* link, GElf_Word checksum, char** found) {
    const os::Fd& root = static_cast<File*>(*owner)->root_;
    if (os::Fd file = find_debug_file(root, module, name, link, checksum)) return file.release();
    return dwfl_standard_find_debuginfo(module, owner, name, base, path, link, checksum, found);
  }

  static constexpr Dwfl_Callbacks kCallbacks = {dwfl_build_id_find_elf, find_debuginfo,
                                                dwfl_offline_section_address, nullptr};
  const os::Fd& root_;
  std::unique_ptr<Dwfl, decltype(&dwfl_end)> session_{dwfl_begin(&kCallbacks), dwfl_end};
  Dwfl_Module* module_ = nullptr;
  std::optional<Sources> sources_;
  Dwarf_Addr bias_ = 0;  // of their addresses
};

Symbols::Symbols(pid_t thread, const std::string& maps)
    : root_(open(fmt::format("/proc/{}/root", thread).c_str(), O_PATH | O_CLOEXEC)),
      mappings_(code_mappings(maps)) {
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
    auto file = std::make_unique<File>(root_, mapping.path, std::move(descriptor));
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
