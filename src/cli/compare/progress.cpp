#include "cli/compare/progress.hpp"

#include <fmt/format.h>

#include <cmath>

#include "cli/common/text.hpp"

namespace hugeslab::cli {
namespace {

constexpr unsigned kCells = 24;
constexpr unsigned kColumns = 79;

bool is_shown_as_bar() { return isatty(STDERR_FILENO) != 0; }

}  // namespace

Progress::~Progress() {
  if (is_shown_as_bar()) std::fputs(fmt::format("\r{:{}}\r", "", kColumns).c_str(), stderr);
}

void Progress::show(unsigned round, unsigned turn, const std::string& contender) const {
  const unsigned done = round * turns_ + turn;
  const unsigned all = rounds_ * turns_;
  std::string text = fmt::format("round {} of {}", round + 1, rounds_);
  if (done != 0) {
    const long left = std::lround(Seconds(Clock::now() - start_).count() / done * (all - done));
    text += fmt::format(", {}:{:02} left", left / 60, left % 60);
  }
  if (is_shown_as_bar()) {
    text = fmt::format("[{:.<{}}] {}: {}", std::string(kCells * done / all, '#'), kCells, text,
                       printable(contender));
    std::fputs(fmt::format("\r{:{}.{}}", text, kColumns, kColumns).c_str(), stderr);
  } else if (turn == 0) {
    remark(text);
  }
}

}  // namespace hugeslab::cli
