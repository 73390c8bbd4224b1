// A TOML file that `size` is writing: the user's, if there is one, with some keys changed.
#pragma once

#include <deque>
#include <string>
#include <vector>

namespace hugeslab::cli {

class Draft {
 public:
  struct Key {
    std::string name;
    std::string value;  // as TOML
    std::string comment = {};
  };

  struct Table {
    std::string arena;  // empty for [daemon]
    std::string comment = {};
    std::vector<Key> keys = {};

    void set(Key key);
    void erase(std::string_view name);
  };

  Draft() = default;
  // Of a file that config::parse has taken. Its keys keep their order, but not their comments.
  explicit Draft(std::string_view text);

  // Adds it if need be.
  Table& table_of(const std::string& arena);

  std::string text() const;

 private:
  std::deque<Table> tables_;
};

}  // namespace hugeslab::cli
