// The library runs this inside the first malloc, before any constructor: keep no global state.
#include "config/config.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/un.h>

#include <algorithm>
#include <functional>
#include <numeric>
#include <span>

#include "config/text.hpp"
#include "config/toml.hpp"
#include "os/error.hpp"

namespace hugeslab::config {
namespace {

using Names = std::span<const char* const>;

constexpr std::array kTables = {"daemon", "arena"};
constexpr std::array kDaemonKeys = {"socket"};
constexpr std::array kArenaKeys = {"cores",        "per_core", "size",          "backing",
                                   "instances",    "users",    "groups",        "if_unavailable",
                                   "when_full",    "children", "threaded_fork", "grant_userfaultfd",
                                   "page_aligned", "profile",  "lock_process",  "page_size",
                                   "shared",       "strict"};
constexpr char kNameCharacters[] =
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.";

// One `key = value`, or one [key] with its table.
struct Entry {
  std::string_view key;
  const toml::node* value;
  size_t line;
  std::string where;

  [[noreturn]] void must_be(std::string_view what) const {
    fail(where, fmt::format("{} must be {}.", key, what));
  }
};

// In the file's order, so that its first mistake is the one reported.
std::vector<Entry> entries(const toml::table& table, const std::string& path) {
  std::vector<Entry> list;
  for (const auto& [key, value] : table) {
    const size_t line = key.source().begin.line;
    list.push_back({key.str(), &value, line, place(path, line)});
  }
  std::ranges::sort(list, {}, &Entry::line);
  return list;
}

void require_table(const Entry& table, std::string_view example) {
  if (table.value->is_table()) return;
  fail(table.where, fmt::format("{:?} must be a table. Put its keys under a line such as {}.",
                                table.key, example));
}

std::vector<Entry> entries(const Entry& table, std::string_view example, const std::string& path) {
  require_table(table, example);
  return entries(*table.value->as_table(), path);
}

size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    size_t diagonal = row[0]++;
    for (size_t i = 1; i < row.size(); ++i) {
      const size_t replace = diagonal + (letter == to[i - 1] ? 0 : 1);
      diagonal = std::exchange(row[i], std::min({replace, row[i] + 1, row[i - 1] + 1}));
    }
  }
  return row.back();
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) letter += letter >= 'A' && letter <= 'Z' ? 'a' - 'A' : 0;
  return lower;
}

bool is_among(Names names, const Entry& entry) { return std::ranges::count(names, entry.key) > 0; }

[[noreturn]] void unknown_key(const Entry& entry, std::string_view within, Names known) {
  const std::string key = lower_case(entry.key);
  const char* nearest =
      std::ranges::min(known, {}, [&](const char* name) { return edit_distance(key, name); });
  std::string fix = fmt::format("This program has hugeslab {}. Remove the key, or use one of: {}.",
                                HUGESLAB_VERSION, fmt::join(known, ", "));
  if (is_among(kArenaKeys, entry)) {
    fix = "Move it under an [arena.NAME] line.";
  } else if (is_among(kDaemonKeys, entry)) {
    fix = "Move it under a [daemon] line.";
  } else if (edit_distance(key, nearest) <= 2) {
    fix = fmt::format("Did you mean \"{}\"?", nearest);
  }
  fail(entry.where, fmt::format("unknown key {:?} {}. {}", entry.key, within, fix));
}

// A string as it is, or an integer in decimal.
std::string text_of(const toml::node& value, const Entry& entry, std::string_view what) {
  if (const auto* integer = value.as_integer()) return std::to_string(integer->get());
  const auto* string = value.as_string();
  if (string == nullptr || string->get().find('\0') != std::string::npos) entry.must_be(what);
  return string->get();
}

// An array's texts. A lone value counts as an array of one.
std::vector<std::string> texts_of(const Entry& entry, std::string_view what) {
  const toml::array* array = entry.value->as_array();
  if (array == nullptr) return {text_of(*entry.value, entry, what)};
  std::vector<std::string> texts;
  for (const toml::node& element : *array) texts.push_back(text_of(element, entry, what));
  return texts;
}

template <typename Parser>
auto parse_value(const Entry& entry, const std::string& text, Parser parser) {
  try {
    return parser(text);
  } catch (const Error& error) {
    fail(entry.where, fmt::format("{} = {}", entry.key, error.what()));
  }
}

size_t read_size(const Entry& entry) {
  const std::string text = text_of(*entry.value, entry, R"(a size with a unit, such as "512MiB")");
  return parse_value(entry, text, parse_size);
}

size_t read_page_size(const Entry& entry) {
  constexpr char kWhat[] = R"("2MiB" or "1GiB")";
  const std::string text = text_of(*entry.value, entry, kWhat);
  const size_t bytes = parse_value(entry, text, parse_size);
  if (std::ranges::count(kPoolPageSizes, bytes) == 0) {
    entry.must_be(fmt::format("{}, not {:?}", kWhat, text));
  }
  return bytes;
}

size_t read_profile(const Entry& entry) {
  if (entry.value->value_exact<bool>() == false) return 0;
  const std::string text = text_of(*entry.value, entry, R"(a size such as "512KiB", or "off")");
  return parse_value(entry, text, parse_profile);
}

bool read_flag(const Entry& entry) {
  const std::optional<bool> flag = entry.value->value_exact<bool>();
  if (!flag) entry.must_be("true or false, without quotes");
  return *flag;
}

std::vector<unsigned> read_cores(const Entry& entry) {
  if (const auto* number = entry.value->as_integer(); number != nullptr && number->get() > 0) {
    fail(entry.where,
         fmt::format(R"(cores = {0} could mean one core or {0} of them. Write "{0}" or "0-{1}".)",
                     number->get(), number->get() - 1));
  }
  const auto parts = texts_of(entry, R"(a CPU list such as "2-5,8", or an array such as [2, 3])");
  const std::string list = fmt::to_string(fmt::join(parts, ","));
  if (lower_case(list) == "all") return {};
  return parse_value(entry, list, parse_cpu_list);
}

unsigned read_instances(const Entry& entry) {
  const std::string what = fmt::format("a whole number from 1 to {}", kMaxInstances);
  const std::string text = text_of(*entry.value, entry, what);
  const unsigned count = to_number<unsigned>(text).value_or(0);
  if (count < 1 || count > kMaxInstances) entry.must_be(what);
  return count;
}

std::vector<std::string> read_accounts(const Entry& entry) {
  constexpr char kWhat[] = R"(an array of names or ids, such as ["orders", 1001])";
  auto names = texts_of(entry, kWhat);
  for (const std::string& name : names) {
    if (name.empty() || name[0] == '-' || name.find(',') != std::string::npos) entry.must_be(kWhat);
  }
  return names;
}

template <typename Choice>
void read_choice(const Entry& entry, Choice& choice) {
  const auto known = words(choice);
  const std::string what = fmt::format(R"("{}")", fmt::join(known, R"(" or ")"));
  const std::string text = text_of(*entry.value, entry, what);
  const auto found = std::ranges::find(known, lower_case(text));
  if (found == known.end()) {
    entry.must_be(fmt::format("{}, not {:?}{}", what, text,
                              is_ascii(text) ? "" : ", which is not in plain ASCII letters"));
  }
  choice = static_cast<Choice>(found - known.begin());
}

void read_arena_key(const Entry& entry, Arena& arena) {
  if (entry.key == "cores") {
    arena.cores = read_cores(entry);
    arena.cores_where = entry.where;
  } else if (entry.key == "per_core") {
    arena.per_core = read_size(entry);
  } else if (entry.key == "size") {
    arena.size = read_size(entry);
  } else if (entry.key == "backing") {
    read_choice(entry, arena.backing);
  } else if (entry.key == "page_size") {
    arena.page_size = read_page_size(entry);
  } else if (entry.key == "instances") {
    arena.instances = read_instances(entry);
  } else if (entry.key == "users") {
    arena.users = read_accounts(entry);
  } else if (entry.key == "groups") {
    arena.groups = read_accounts(entry);
  } else if (entry.key == "if_unavailable") {
    read_choice(entry, arena.if_unavailable);
  } else if (entry.key == "when_full") {
    read_choice(entry, arena.when_full);
  } else if (entry.key == "children") {
    read_choice(entry, arena.children);
  } else if (entry.key == "threaded_fork") {
    read_choice(entry, arena.threaded_fork);
  } else if (entry.key == "grant_userfaultfd") {
    arena.grant_userfaultfd = read_flag(entry);
  } else if (entry.key == "page_aligned") {
    read_choice(entry, arena.page_aligned);
  } else if (entry.key == "profile") {
    arena.profile = read_profile(entry);
  } else if (entry.key == "lock_process") {
    arena.lock_process = read_flag(entry);
  } else if (entry.key == "strict") {
    arena.strict = read_flag(entry);
  } else if (entry.key == "shared") {
    arena.shared = read_flag(entry);
  } else {
    unknown_key(entry, fmt::format("in arena {:?}", arena.name), kArenaKeys);
  }
}

// Null for a key that does not apply to sharing, or that says what is so anyway.
const char* conflict_with_sharing(std::string_view key, const Arena& arena) {
  if ((key == "backing" && arena.backing != Backing::kReserved) ||
      (key == "if_unavailable" && arena.if_unavailable != IfUnavailable::kRefuse)) {
    return "only the daemon can give it to all";
  }
  if (key == "instances" && arena.instances != 1) return "all who open it get the same instance";
  if (key == "when_full" && arena.when_full != WhenFull::kFail) return "it never grows";
  if (key == "children" || key == "threaded_fork" ||
      (key == "grant_userfaultfd" && arena.grant_userfaultfd)) {
    return "a forked child shares it too";
  }
  if (key == "page_aligned") return "it never serves malloc";
  if (key == "profile" && arena.profile != 0) return "no one process sees its blocks come and go";
  return nullptr;
}

void make_shared(Arena& arena, std::span<const Entry> keys) {
  for (const Entry& entry : keys) {
    if (const char* conflict = conflict_with_sharing(entry.key, arena)) {
      fail(entry.where,
           fmt::format("arena {:?} is shared, so {}. Remove {}.", arena.name, conflict, entry.key));
    }
  }
  arena.when_full = WhenFull::kFail;
}

bool is_shared(const Entry& table) { return (*table.value->as_table())["shared"] == true; }

Arena read_arena(const Entry& table, const std::string& path) {
  if (!is_arena_name(table.key)) {
    fail(table.where, fmt::format("{:?} can't name an arena. Use 1 to {} of a-z, A-Z, 0-9, _, - "
                                  "and the dot.",
                                  table.key, kMaxNameLength));
  }
  Arena arena;
  arena.name = table.key;
  arena.where = table.where;
  const std::vector<Entry> keys = entries(table, "[arena.NAME]", path);
  for (const Entry& entry : keys) {
    read_arena_key(entry, arena);
    if (arena.size != 0 && arena.per_core != 0) {
      fail(entry.where,
           fmt::format("arena {:?} has both size and per_core. Keep one of them.", arena.name));
    }
    if (arena.grant_userfaultfd && arena.backing == Backing::kHugetlb) {
      fail(entry.where,
           fmt::format(R"(arena {:?} has backing = "hugetlb", so no daemon can honour )"
                       R"(grant_userfaultfd. Remove one of the two.)",
                       arena.name));
    }
    if (arena.page_size != kHugePage && arena.backing == Backing::kThp) {
      fail(entry.where,
           fmt::format(R"(arena {:?} has backing = "thp", and transparent huge pages are never of )"
                       R"(1 GiB. Remove page_size, or use "reserved" or "hugetlb".)",
                       arena.name));
    }
  }
  if (arena.grant_userfaultfd && std::ranges::count(keys, "threaded_fork", &Entry::key) == 0) {
    arena.threaded_fork = ThreadedFork::kExact;
  }
  if (arena.shared) make_shared(arena, keys);
  if (arena.size == 0 && arena.per_core == 0) {
    fail(table.where, fmt::format(R"(arena {:?} has no size. Add size = "1GiB" for the total, or )"
                                  R"(per_core = "256MiB".)",
                                  arena.name));
  }
  return arena;
}

std::string read_socket(const Entry& entry) {
  constexpr size_t kLongest = sizeof(sockaddr_un::sun_path) - 1;
  // The daemon and its clients have different working directories.
  const std::string what = fmt::format("an absolute path of at most {} bytes", kLongest);
  std::string socket = text_of(*entry.value, entry, what);
  if (!socket.starts_with('/') || socket.size() > kLongest) entry.must_be(what);
  return socket;
}

toml::table parse_toml(std::string_view text, const std::string& path) {
  const auto lines = split_lines(text, path);
  try {
    return toml::parse(text);
  } catch (const toml::parse_error& error) {
    const size_t line = std::max<size_t>(error.source().begin.line, 1);
    fail(place(path, line),
         fmt::format("{}. {}", error.description(),
                     syntax_fix(error.description(), line <= lines.size() ? lines[line - 1] : "")));
  }
}

// A key of ours in the wrong place is a slip. Any other may be from a later release.
bool is_misplaced(const Entry& entry) {
  return !entry.value->is_table() && (is_among(kArenaKeys, entry) || is_among(kDaemonKeys, entry));
}

// Reads all but the arenas' tables, which go to `visit`. Unknown entries are errors if
// `is_checked`.
void read_outline(const toml::table& root, Config& config, bool (*is_checked)(const Entry&),
                  const std::function<void(const Entry&)>& visit) {
  for (const Entry& table : entries(root, config.path)) {
    if (table.key == "daemon") {
      for (const Entry& entry : entries(table, "[daemon]", config.path)) {
        if (entry.key == "socket") {
          config.socket = read_socket(entry);
        } else if (is_checked(entry)) {
          unknown_key(entry, "in [daemon]", kDaemonKeys);
        }
      }
    } else if (table.key == "arena") {
      for (const Entry& entry : entries(table, "[arena.NAME]", config.path)) {
        if (entry.value->is_table() || is_checked(entry)) visit(entry);
      }
    } else if (is_checked(table)) {
      unknown_key(table, "at the top level", kTables);
    }
  }
}

}  // namespace

bool is_arena_name(std::string_view name) {
  return !name.empty() && name.size() <= kMaxNameLength &&
         name.find_first_not_of(kNameCharacters) == std::string_view::npos;
}

Config load(const std::string& path) { return parse(read_text(path), path); }

Config parse(std::string_view text, const std::string& path) {
  Config config;
  config.path = path;
  read_outline(
      parse_toml(text, path), config, [](const Entry&) { return true; },
      [&](const Entry& table) { config.arenas.push_back(read_arena(table, path)); });
  if (config.arenas.empty()) {
    fail(place(path, 1), R"(the file has no arena. Add [arena.NAME] with size = "1GiB" below it.)");
  }
  return config;
}

Config load_for_malloc(const std::string& path, std::string_view name) {
  Config config = load_one(path, name);
  if (name.empty() || !config.arenas[0].shared) return config;
  fail(config.arenas[0].where,
       fmt::format("arena {:?} is shared, so it can't serve malloc. Choose another or none for "
                   "that, and open this one with hugeslab_arena_open.",
                   name));
}

Config load_one(const std::string& path, std::string_view name) {
  return parse_one(read_text(path), path, name);
}

Config parse_one(std::string_view text, const std::string& path, std::string_view name) {
  const toml::table root = parse_toml(text, path);
  Config config;
  config.path = path;
  std::vector<Entry> tables;
  std::string names;
  read_outline(root, config, is_misplaced, [&](const Entry& table) {
    require_table(table, "[arena.NAME]");
    if (name.empty() ? !is_shared(table) : table.key == name) tables.push_back(table);
    names.append(names.empty() ? "" : ", ").append(table.key);
  });
  if (names.empty()) return parse(text, path);  // fails, and names the likely slip
  if (tables.empty() && name.empty()) return config;
  if (tables.empty()) {
    throw Error(
        fmt::format("{}: there is no arena {:?}. Add it, or open one of: {}.", path, name, names),
        ENOENT);
  }
  if (tables.size() > 1) {
    throw Error(
        fmt::format("{}: the file has several arenas, and none was chosen. Set --arena or "
                    "HUGESLAB_ARENA to one of: {}.",
                    path, names));
  }
  config.arenas.push_back(read_arena(tables[0], path));
  return config;
}

}  // namespace hugeslab::config
