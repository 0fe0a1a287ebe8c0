#include "client/shell/progress.h"

#include <absl/strings/str_format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "client/shell/output.h"

namespace npud {

ProgressDisplay::ProgressDisplay(FILE* out) : out_(out), terminal_(IsTerminal(out)) {}

ProgressDisplay::~ProgressDisplay() {
  if (terminal_) std::fputs("\r\x1b[K", out_);
  std::fflush(out_);
}

void ProgressDisplay::Show(const std::string& line, const std::string& detail) {
  if (terminal_) {
    winsize size{};
    ioctl(fileno(out_), TIOCGWINSZ, &size);
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start_;
    const std::string full = absl::StrFormat("%c %s (%.0f s)", "|/-\\"[frame_++ % 4],
                                             Printable(line + detail), elapsed.count());
    std::fprintf(out_, "\r\x1b[K%s", CutToWidth(full, size.ws_col - size_t{1}).c_str());
  } else if (line != last_line_) {
    std::fprintf(out_, "%s\n", Printable(line).c_str());
  }
  last_line_ = line;
  std::fflush(out_);
}

}  // namespace npud
