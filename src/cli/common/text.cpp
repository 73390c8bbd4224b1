#include "cli/common/text.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "os/error.hpp"

namespace hugeslab::cli {

bool on_terminal() {
  const char* kind = std::getenv("TERM");
  return isatty(STDOUT_FILENO) != 0 && kind != nullptr && std::string_view(kind) != "dumb";
}

std::string paint(std::string_view text, Colour colour) {
  static const char* const no_colour = std::getenv("NO_COLOR");
  static const bool wanted = on_terminal() && (no_colour == nullptr || *no_colour == '\0');
  if (!wanted) return std::string(text);
  return fmt::format("\x1b[{}m{}\x1b[0m", static_cast<int>(colour), text);
}

std::string printable(std::string_view text) {
  const std::string quoted = fmt::format("{:?}", text);
  std::string result;
  for (size_t at = 1; at + 1 < quoted.size(); ++at) {
    if (quoted[at] == '\\') {
      ++at;
      if (quoted[at] != '"') result += '\\';  // outside quotes, a quote needs no escape
    }
    result += quoted[at];
  }
  return result;
}

std::string count_of(size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string fold(const std::vector<Piece>& pieces, std::string_view separator, size_t columns,
                 size_t indent) {
  std::string text;
  size_t used = 0;  // of the last line
  for (const auto& [piece, colour] : pieces) {
    const std::string_view end = &piece == &pieces.back().text ? "" : separator;
    const bool fits = used != 0 && used + 1 + piece.size() + end.size() <= columns;
    text += fits ? " " : (used != 0 ? "\n" : "") + std::string(indent, ' ');
    text += colour ? paint(piece, *colour) : piece;
    text += end;
    used = (fits ? used + 1 : indent) + piece.size() + end.size();
  }
  return text + '\n';
}

void remark(std::string_view text) {
  std::fputs(fmt::format("hugeslab: {}\n", os::one_line(text)).c_str(), stderr);
}

void print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    throw_errno("can't write to standard output");
  }
}

Table::Table(std::string alignment, std::vector<std::string> heading)
    : alignment_(std::move(alignment)), rows_{std::move(heading)} {}

std::string Table::text(size_t indent) const {
  std::vector<size_t> widths(alignment_.size());
  for (const auto& row : rows_) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const auto& row : rows_) {
    std::string line(indent, ' ');
    for (size_t i = 0; i < row.size(); ++i) {
      line += alignment_[i] == 'l' ? fmt::format("{:<{}}  ", row[i], widths[i])
                                   : fmt::format("{:>{}}  ", row[i], widths[i]);
    }
    line.erase(line.find_last_not_of(' ') + 1);
    text += (text.empty() ? paint(line, Colour::kBold) : line) + '\n';
  }
  return text;
}

}  // namespace hugeslab::cli
