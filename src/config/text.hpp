// The file as text, before and beside the parser: its limits, its encoding, and slips of typing.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace hugeslab::config {

// "FILE:LINE", with which every message starts.
std::string place(const std::string& path, size_t line);
[[noreturn]] void fail(const std::string& where, std::string_view problem);

bool is_ascii(std::string_view text);

// These throw Error. The limits come before the parser, whose recursion follows the length of a
// dotted key.
std::string read_text(const std::string& path);
std::vector<std::string_view> split_lines(std::string_view text, const std::string& path);

// The parser says what it expected; this is the likely slip behind that.
std::string_view syntax_fix(std::string_view problem, std::string_view line);

}  // namespace hugeslab::config
