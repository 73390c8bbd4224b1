#include "cli/size/draft.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <sstream>

#include "config/toml.hpp"

namespace hugeslab::cli {
namespace {

std::string in_quotes(std::string_view text) {
  std::string result;
  for (const unsigned char c : text) {
    const bool is_plain = c >= ' ' && c != '"' && c != '\\' && c != 0x7f;
    result += is_plain ? std::string(1, static_cast<char>(c)) : fmt::format("\\u{:04x}", c);
  }
  return '"' + result + '"';
}

// No key takes any other kind.
std::string spell(const toml::node& value) {
  if (const auto* text = value.as_string()) return in_quotes(text->get());
  if (const auto* flag = value.as_boolean()) return fmt::to_string(flag->get());
  const toml::array* list = value.as_array();
  if (list == nullptr) return fmt::to_string(value.value_or(int64_t{0}));
  std::vector<std::string> items;
  for (const toml::node& item : *list) items.push_back(spell(item));
  return fmt::format("[{}]", fmt::join(items, ", "));
}

// toml++ sorts them by name.
auto in_order(const toml::table& table) {
  std::map<toml::source_position, std::pair<std::string, const toml::node*>> entries;
  for (const auto& [key, value] : table) entries[key.source().begin] = {std::string(key), &value};
  return entries;
}

std::string as_comment(const std::string& text) {
  std::string comment;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) comment += "# " + line + '\n';
  return comment;
}

}  // namespace

void Draft::Table::set(Key key) {
  const auto old = std::ranges::find(keys, key.name, &Key::name);
  (old != keys.end() ? *old : keys.emplace_back()) = std::move(key);
}

void Draft::Table::erase(std::string_view name) {
  std::erase_if(keys, [&](const Key& key) { return key.name == name; });
}

Draft::Draft(std::string_view text) {
  const toml::table file = toml::parse(text);
  const auto copy = [&](const std::string& arena, const toml::table& table) {
    Table& own = table_of(arena);
    for (const auto& [place, entry] : in_order(table)) own.set({entry.first, spell(*entry.second)});
  };
  if (const toml::table* daemon = file["daemon"].as_table()) copy("", *daemon);
  for (const auto& [place, entry] : in_order(*file["arena"].as_table())) {
    copy(entry.first, *entry.second->as_table());
  }
}

Draft::Table& Draft::table_of(const std::string& arena) {
  const auto found = std::ranges::find(tables_, arena, &Table::arena);
  return found != tables_.end() ? *found : tables_.emplace_back(Table{arena});
}

std::string Draft::text() const {
  std::string text;
  for (const auto& [arena, comment, keys] : tables_) {
    const std::string name = arena.find('.') == std::string::npos ? arena : in_quotes(arena);
    text += fmt::format("{}{}[{}]\n", text.empty() ? "" : "\n", as_comment(comment),
                        arena.empty() ? "daemon" : "arena." + name);
    for (const Key& key : keys) {
      text += fmt::format("{}{} = {}\n", as_comment(key.comment), key.name, key.value);
    }
  }
  return text;
}

}  // namespace hugeslab::cli
