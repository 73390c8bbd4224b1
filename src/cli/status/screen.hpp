// A terminal that is redrawn in place, and left as it was found.
#pragma once

#include <termios.h>

#include <chrono>
#include <optional>
#include <string_view>

#include "os/file.hpp"

namespace hugeslab::cli {

class Screen {
 public:
  struct Size {
    size_t columns;
    size_t rows;
  };
  static constexpr Size kUsualSize = {80, 24};

  Screen();
  Screen(const Screen&) = delete;
  Screen& operator=(const Screen&) = delete;
  ~Screen();

  // Of the room for a frame.
  static Size size();
  // What doesn't fit is cut off.
  static void show(std::string_view frame);
  // Returns early if the screen needs drawing again. False if the user wants to leave.
  bool wait(std::chrono::milliseconds time);

 private:
  void enter();
  void leave();

  os::Fd signals_;
  std::optional<termios> keyboard_;  // as it was; nothing if standard input is no terminal
};

}  // namespace hugeslab::cli
