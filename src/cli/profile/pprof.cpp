#include "cli/profile/pprof.hpp"

#include <fmt/format.h>
#include <zlib.h>

#include <algorithm>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

#include "cli/common/text.hpp"
#include "os/error.hpp"
#include "os/units.hpp"

namespace hugeslab::cli {
namespace {

using protozero::pbf_reader;
using protozero::pbf_writer;

// The numbers of each message's fields.
namespace in_profile {
enum {
  kSampleType = 1,
  kSample,
  kMapping,
  kLocation,
  kFunction,
  kString,
  kTime = 9,
  kDuration,
  kPeriodType,
  kPeriod,
  kComment,
  kDefaultType
};
}
namespace in_type {
enum { kName = 1, kUnit };
}
namespace in_sample {
enum { kLocations = 1, kValues };
}
namespace in_mapping {
enum { kId = 1, kStart, kLimit, kOffset, kPath, kBuildId, kHasFunctions };
}
namespace in_location {
enum { kId = 1, kMapping, kAddress, kLine };
}
namespace in_line {
enum { kFunction = 1, kNumber };
}
namespace in_function {
enum { kId = 1, kName, kSymbol, kSource };
}

constexpr std::string_view kIdentity = "hugeslab process ";  // starts a comment
constexpr size_t kMaxFileBytes = 256 * MiB;                  // unpacked

// pprof hides a sample without a location, so the site without a stack gets this address.
constexpr uint64_t kNowhere = 0;

// Gives each distinct key the next number.
template <class Key>
struct Numbering {
  uint64_t operator()(const Key& key) {
    return numbers.try_emplace(key, numbers.size() + 1).first->second;
  }
  std::map<Key, uint64_t> numbers;
};

class Encoder {
 public:
  Encoder(const Profile& profile, Symbols& symbols, Measure shown) : symbols_(symbols) {
    out_.add_string(in_profile::kString, "");
    for (const MeasureName& name : kMeasureNames)
      add_type(in_profile::kSampleType, name.key, name.is_bytes);
    out_.add_uint64(in_profile::kDefaultType, strings_(kMeasureNames[shown].key));
    add_type(in_profile::kPeriodType, "space", true);
    out_.add_uint64(in_profile::kPeriod, profile.interval);
    out_.add_int64(in_profile::kTime, profile.time_ns - profile.growth_ns);
    out_.add_int64(in_profile::kDuration, profile.growth_ns);
    out_.add_uint64(in_profile::kComment, strings_(std::string(kIdentity) + profile.identity));
    for (const std::string& warning : profile.warnings) {
      out_.add_uint64(in_profile::kComment, strings_("warning: " + warning));
    }

    // Each kind numbers what the next one defines.
    for (const auto& [stack, values] : profile.sites) add_sample(stack, values);
    for (const auto& [address, id] : locations_.numbers) add_location(id, address);
    for (const auto& [function, id] : functions_.numbers) add_function(id, function);
    for (const Symbols::Mapping& mapping : symbols.mappings()) add_mapping(mapping);
    std::vector<const std::string*> strings(strings_.numbers.size());
    for (const auto& [text, number] : strings_.numbers) strings[number - 1] = &text;
    for (const std::string* text : strings) out_.add_string(in_profile::kString, *text);
  }

  const std::string& bytes() const { return bytes_; }

 private:
  using Function = std::array<uint64_t, 3>;  // the strings of its name, symbol and source

  uint64_t optional_string(const std::string& text) {
    return text.empty() ? 0 : strings_(printable(text));
  }
  uint64_t id_of(const Symbols::Mapping& mapping) const {
    return &mapping - symbols_.mappings().data() + 1;
  }

  void add_type(int field, const char* name, bool is_bytes) {
    pbf_writer type(out_, field);
    type.add_uint64(in_type::kName, strings_(name));
    type.add_uint64(in_type::kUnit, strings_(is_bytes ? "bytes" : "count"));
  }

  void add_sample(Stack stack, const Values& values) {
    if (stack.empty()) stack = {kNowhere};
    for (uint64_t& address : stack) address = locations_(address);
    pbf_writer sample(out_, in_profile::kSample);
    sample.add_packed_uint64(in_sample::kLocations, stack.begin(), stack.end());
    sample.add_packed_int64(in_sample::kValues, values.begin(), values.end());
  }

  void add_location(uint64_t id, uint64_t address) {
    Symbols::Location found = symbols_.locate(address);
    if (address == kNowhere) found.functions = {{kNoStack, "", "", 0}};
    pbf_writer location(out_, in_profile::kLocation);
    location.add_uint64(in_location::kId, id);
    if (found.mapping != nullptr) location.add_uint64(in_location::kMapping, id_of(*found.mapping));
    location.add_uint64(in_location::kAddress, address);
    for (const auto& [name, symbol, source, number] : found.functions) {
      pbf_writer line(location, in_location::kLine);
      line.add_uint64(
          in_line::kFunction,
          functions_({optional_string(name), optional_string(symbol), optional_string(source)}));
      line.add_int64(in_line::kNumber, number);
    }
  }

  void add_function(uint64_t id, const Function& strings) {
    pbf_writer function(out_, in_profile::kFunction);
    function.add_uint64(in_function::kId, id);
    function.add_uint64(in_function::kName, strings[0]);
    function.add_uint64(in_function::kSymbol, strings[1]);
    function.add_uint64(in_function::kSource, strings[2]);
  }

  void add_mapping(const Symbols::Mapping& found) {
    pbf_writer mapping(out_, in_profile::kMapping);
    mapping.add_uint64(in_mapping::kId, id_of(found));
    mapping.add_uint64(in_mapping::kStart, found.start);
    mapping.add_uint64(in_mapping::kLimit, found.end);
    mapping.add_uint64(in_mapping::kOffset, found.offset);
    mapping.add_uint64(in_mapping::kPath, optional_string(found.path));
    mapping.add_uint64(in_mapping::kBuildId, optional_string(found.build_id));
    mapping.add_bool(in_mapping::kHasFunctions, found.is_readable);
  }

  Symbols& symbols_;
  std::string bytes_;
  pbf_writer out_{bytes_};
  Numbering<std::string> strings_;  // string 0 is the empty one
  Numbering<uint64_t> locations_;
  Numbering<Function> functions_;
};

using Gzip = std::unique_ptr<gzFile_s, decltype(&gzclose)>;

// Empty if the file is damaged.
std::string unpack(const std::string& path) {
  const Gzip file(gzopen(path.c_str(), "rbe"), gzclose);
  if (!file) throw_errno("can't read " + printable(path));
  std::string bytes;
  std::array<char, 64 * KiB> piece;
  for (int got = 0; (got = gzread(file.get(), piece.data(), piece.size())) > 0;) {
    if (bytes.append(piece.data(), got).size() > kMaxFileBytes) return "";
  }
  int status = Z_OK;
  gzerror(file.get(), &status);
  if (status == Z_ERRNO) throw_errno("can't read " + printable(path));
  return status == Z_OK ? bytes : "";
}

// Calls `visit` with the reader at each field of that number and type.
void each(pbf_reader message, int field, protozero::pbf_wire_type type, const auto& visit) {
  while (message.next(field, type)) visit(message);
}

uint64_t number_in(const pbf_reader& message, int field) {
  uint64_t number = 0;
  each(message, field, protozero::pbf_wire_type::varint,
       [&](pbf_reader& at) { number = at.get_uint64(); });
  return number;
}

// Throws protozero's exceptions, or std::out_of_range.
Profile decode(const pbf_reader& file) {
  constexpr auto kNested = protozero::pbf_wire_type::length_delimited;
  Profile profile;
  profile.time_ns = number_in(file, in_profile::kTime);
  profile.growth_ns = number_in(file, in_profile::kDuration);
  each(file, in_profile::kString, kNested, [&](pbf_reader& at) {
    const std::string text = at.get_string();
    if (text.starts_with(kIdentity)) profile.identity = text.substr(kIdentity.size());
  });
  std::map<uint64_t, uint64_t> addresses;
  each(file, in_profile::kLocation, kNested, [&](pbf_reader& at) {
    const pbf_reader location = at.get_message();
    addresses[number_in(location, in_location::kId)] = number_in(location, in_location::kAddress);
  });
  each(file, in_profile::kSample, kNested, [&](pbf_reader& at) {
    const pbf_reader sample = at.get_message();
    Stack stack;
    Values values = {};
    each(sample, in_sample::kLocations, kNested, [&](pbf_reader& ids) {
      for (const uint64_t id : ids.get_packed_uint64()) stack.push_back(addresses.at(id));
    });
    each(sample, in_sample::kValues, kNested, [&](pbf_reader& numbers) {
      for (size_t measure = 0; const int64_t value : numbers.get_packed_int64())
        values.at(measure++) = value;
    });
    std::erase(stack, kNowhere);
    profile.sites[stack].add(values);
  });
  return profile;
}

}  // namespace

void write_pprof(const std::string& path, const Profile& profile, Symbols& symbols, Measure shown) {
  const Encoder encoder(profile, symbols, shown);
  Gzip file(gzopen(path.c_str(), "wbe"), gzclose);
  if (!file || gzwrite(file.get(), encoder.bytes().data(), encoder.bytes().size()) == 0 ||
      gzclose(file.release()) != Z_OK) {
    throw_errno("can't write " + printable(path));
  }
}

Profile read_pprof(const std::string& path) {
  const std::string bytes = unpack(path);
  const auto refusal = [&](const char* cause) {
    return Error(fmt::format("{} {}. Name a file that `hugeslab profile PID --output` wrote.",
                             printable(path), cause));
  };
  Profile profile;
  try {
    profile = decode(pbf_reader(bytes));
  } catch (const std::exception&) {
    profile = {};
  }
  if (profile.identity.empty()) throw refusal("is damaged, or is no profile of hugeslab");
  if (profile.growth_ns != 0) throw refusal("holds a growth, not the heap at one moment");
  return profile;
}

}  // namespace hugeslab::cli
