// Text for people: colour, tables and remarks.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace hugeslab::cli {

enum class Colour { kBold = 1, kFaint = 2, kRed = 31, kGreen = 32, kYellow = 33, kCyan = 36 };

// Whether standard output is a terminal that takes escape sequences.
bool on_terminal();

// Plain unless standard output is a terminal that wants colour.
std::string paint(std::string_view text, Colour colour);

// For text that another process chose: what could steer a terminal, or is not UTF-8, is escaped.
std::string printable(std::string_view text);

// "1 page", "2 pages".
std::string count_of(size_t count, std::string_view noun);

struct Piece {
  std::string text;
  std::optional<Colour> colour = {};
};

// Lines of at most `columns`, broken only between pieces. `separator` and a space go between those.
std::string fold(const std::vector<Piece>& pieces, std::string_view separator, size_t columns,
                 size_t indent = 0);

// One line on standard error.
void remark(std::string_view text);

// Throws Error if standard output does not take it all.
void print(std::string_view text);

class Table {
 public:
  // One letter per column: 'l' for flush left, 'r' for flush right.
  Table(std::string alignment, std::vector<std::string> heading);

  void add(std::vector<std::string> row) { rows_.push_back(std::move(row)); }
  bool empty() const { return rows_.size() == 1; }
  std::string text(size_t indent = 0) const;

 private:
  std::string alignment_;
  std::vector<std::vector<std::string>> rows_;
};

}  // namespace hugeslab::cli
