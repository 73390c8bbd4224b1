#include "cli/status/screen.hpp"

#include <poll.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>

#include <csignal>
#include <cstdio>
#include <sstream>

#include "cli/common/text.hpp"
#include "os/error.hpp"

namespace hugeslab::cli {
namespace {

// The alternate screen, without a cursor.
constexpr char kEnter[] = "\x1b[?1049h\x1b[?25l";
constexpr char kLeave[] = "\x1b[?25h\x1b[?1049l";
constexpr char kHome[] = "\x1b[H";
constexpr char kClearLine[] = "\x1b[2K";
constexpr char kClearBelow[] = "\x1b[J";

// Colour's escape sequences take no room, and all stay. Beyond ASCII, it errs on the short side.
std::string clip(std::string_view line, size_t columns) {
  std::string kept;
  bool in_escape = false;
  size_t width = 0;
  for (const char c : line) {
    in_escape |= c == '\x1b';
    if (in_escape || ++width <= columns) kept += c;
    in_escape &= c != 'm';
  }
  return kept;
}

}  // namespace

Screen::Screen() {
  sigset_t set;
  sigemptyset(&set);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP, SIGWINCH}) {
    sigaddset(&set, signal);
  }
  signals_ = os::Fd(signalfd(-1, &set, SFD_CLOEXEC));
  if (!signals_) throw_errno("can't watch for signals");
  sigprocmask(SIG_BLOCK, &set, nullptr);
  if (termios mode = {}; tcgetattr(STDIN_FILENO, &mode) == 0) keyboard_ = mode;
  enter();
}

Screen::~Screen() { leave(); }

void Screen::enter() {
  if (keyboard_) {
    termios by_key = *keyboard_;
    by_key.c_lflag &= ~(ICANON | ECHO);
    tcsetattr(STDIN_FILENO, TCSANOW, &by_key);
  }
  std::fputs(kEnter, stdout);
}

void Screen::leave() {
  std::fputs(kLeave, stdout);
  std::fflush(stdout);
  if (keyboard_) tcsetattr(STDIN_FILENO, TCSANOW, &*keyboard_);
}

Screen::Size Screen::size() {
  winsize window = {};
  if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) != 0 || window.ws_row == 0) return kUsualSize;
  return {window.ws_col, window.ws_row - size_t{1}};
}

void Screen::show(std::string_view frame) {
  std::string text = kHome;
  std::istringstream lines{std::string(frame)};
  std::string line;
  for (auto [columns, rows] = size(); rows > 0 && std::getline(lines, line); --rows) {
    text += kClearLine + clip(line, columns) + '\n';
  }
  print(text + kClearBelow + paint("q quits", Colour::kFaint));
}

bool Screen::wait(std::chrono::milliseconds time) {
  pollfd sources[] = {{signals_.get(), POLLIN, 0}, {keyboard_ ? STDIN_FILENO : -1, POLLIN, 0}};
  if (poll(sources, std::size(sources), static_cast<int>(time.count())) <= 0) return true;
  if (sources[1].revents != 0) {
    char key = 0;
    return read(STDIN_FILENO, &key, 1) == 1 && key != 'q' && key != 'Q';
  }
  signalfd_siginfo signal = {};
  if (read(signals_.get(), &signal, sizeof signal) < 0) throw_errno("can't read a signal");
  if (signal.ssi_signo != SIGTSTP) return signal.ssi_signo == SIGWINCH;
  leave();
  raise(SIGSTOP);
  enter();
  return true;
}

}  // namespace hugeslab::cli
