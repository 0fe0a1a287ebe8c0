#include "client/shell/screen.h"

#include <poll.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include <csignal>

#include "client/base/program.h"

namespace npud {
namespace {

termios saved_terminal{};

// These two are safe in a signal handler.
void TakeTerminal() {
  termios keys = saved_terminal;
  keys.c_lflag &= ~(ICANON | ECHO);
  tcsetattr(STDIN_FILENO, TCSANOW, &keys);
  WriteAll(STDOUT_FILENO, "\x1b[?1049h\x1b[?25l");  // The second screen, with no cursor.
}

void GiveTerminalBack() {
  WriteAll(STDOUT_FILENO, "\x1b[?25h\x1b[?1049l");
  tcsetattr(STDIN_FILENO, TCSANOW, &saved_terminal);
}

void OnScreenSignal(int number) {
  GiveTerminalBack();
  if (number != SIGTSTP) _exit(128 + number);
  raise(SIGSTOP);
  TakeTerminal();
}

}  // namespace

Screen::Screen() {
  tcgetattr(STDIN_FILENO, &saved_terminal);
  for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP}) {
    std::signal(number, OnScreenSignal);
  }
  TakeTerminal();
}

Screen::~Screen() { GiveTerminalBack(); }

Screen::Size Screen::size() const {
  winsize window{};
  ioctl(STDOUT_FILENO, TIOCGWINSZ, &window);
  return window.ws_col > 0 && window.ws_row > 0 ? Size{window.ws_col, window.ws_row} : Size();
}

void Screen::Draw(const Row& lines) const {
  // Each line is erased before it is written, since erasing after a full one takes its last letter.
  WriteAll(STDOUT_FILENO, "\x1b[H\x1b[K" + Join(lines, "\r\n\x1b[K") +
                              (lines.size() < size().height ? "\r\n\x1b[J" : ""));
}

char Screen::AwaitKey(std::chrono::milliseconds time) const {
  pollfd keys{isatty(STDIN_FILENO) != 0 ? STDIN_FILENO : -1, POLLIN, 0};
  if (poll(&keys, 1, static_cast<int>(time.count())) <= 0) return 0;
  char key = 0;
  return read(STDIN_FILENO, &key, 1) <= 0 ? 'q' : Lower({&key, 1})[0];
}

}  // namespace npud
