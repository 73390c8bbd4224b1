#include "config/text.hpp"

#include <algorithm>
#include <cstring>

#include "config/config.hpp"
#include "os/error.hpp"
#include "os/file.hpp"

namespace hugeslab::config {

std::string place(const std::string& path, size_t line) {
  return os::one_line(path) + ":" + std::to_string(line);
}

void fail(const std::string& where, std::string_view problem) {
  throw Error(where + ": " + std::string(problem));
}

bool is_ascii(std::string_view text) {
  return std::ranges::all_of(text, [](unsigned char byte) { return byte < 0x80; });
}

std::string read_text(const std::string& path) {
  if (auto text = os::read_file(path, kMaxFileBytes + 1)) return std::move(*text);
  const int code = errno;
  const char* const fix = code == EACCES
                              ? "Let this user read it and enter its directories."
                              : "Create it, or name another file with --config or HUGESLAB_CONFIG.";
  throw Error(path + ": can't read the configuration: " + std::strerror(code) + ". " + fix, code);
}

std::vector<std::string_view> split_lines(std::string_view text, const std::string& path) {
  std::vector<std::string_view> lines;
  for (size_t start = 0; start < text.size();) {
    const size_t end = std::min(text.find('\n', start), text.size() - 1) + 1;
    std::string_view line = text.substr(start, end - start);
    if (line.ends_with('\n')) line.remove_suffix(line.ends_with("\r\n") ? 2 : 1);
    lines.push_back(line);
    if (line.find('\0') != std::string_view::npos) {
      fail(place(path, lines.size()), "the file is binary or UTF-16. Save it as UTF-8 text.");
    }
    if (end > kMaxFileBytes) {
      fail(place(path, lines.size()),
           "the file passes its limit of " + format_size(kMaxFileBytes) + " here. Shorten it.");
    }
    if (line.find('\r') != std::string_view::npos) {
      fail(place(path, lines.size()), "a line ends in a lone CR. Save the file with LF or CRLF.");
    }
    if (line.size() > kMaxLineBytes) {
      fail(place(path, lines.size()), "the line is longer than the limit of " +
                                          format_size(kMaxLineBytes) +
                                          ". Split it; an array may span lines.");
    }
    start = end;
  }
  return lines;
}

std::string_view syntax_fix(std::string_view problem, std::string_view line) {
  const auto has = [](std::string_view text, std::string_view part) {
    return text.find(part) != std::string_view::npos;
  };
  if (has(problem, "utf-8")) return "Save the file as UTF-8.";
  if (has(problem, "nested")) return "Nest arrays and inline tables at most 4 deep.";
  if (has(problem, "redefine")) return "Keep one of the two.";
  line = line.substr(0, line.find('#'));
  if (line.starts_with("```")) return "Remove this line, which is Markdown's and not TOML.";
  if (!is_ascii(line)) return "Retype the line with plain quotes, hyphens and spaces.";
  if (has(line, "=") && !has(line, "\"")) return R"(Put text in quotes, as in size = "512MiB".)";
  return R"(Write [arena.NAME], key = "value" or # comment.)";
}

}  // namespace hugeslab::config
