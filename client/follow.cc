#include "client/follow.h"

#include <absl/strings/str_format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <atomic>
#include <condition_variable>
#include <csignal>
#include <mutex>
#include <thread>

#include "client/capture_output.h"
#include "proto/capture_state.h"
#include "proto/text.h"

namespace npud {
namespace {

using Clock = std::chrono::steady_clock;
using Replies = std::vector<HostReply<v1::Capture>>;

constexpr std::chrono::milliseconds kRedrawPeriod{100};

std::atomic<bool> interrupted = false;

// What the watching threads have heard. They may outlive Follow, so they share ownership.
struct Board {
  std::mutex mutex;
  std::condition_variable watcher_ended;
  Replies latest;
  std::vector<HostError> lost;
  size_t watchers = 0;
};

void WatchHost(Fleet& fleet, size_t index, const std::string& id, Board& board) {
  const auto daemon = fleet.Daemon(index);
  absl::Status status = daemon.status();
  if (daemon.ok()) {
    status = (*daemon)->Watch(id, [&](const v1::Capture& capture) {
      const std::lock_guard lock(board.mutex);
      board.latest[index].reply = capture;
    });
  }
  const std::lock_guard lock(board.mutex);
  if (!status.ok() && board.latest[index].reply.ok()) {
    board.lost.push_back({fleet.name(index), status});
  } else if (!status.ok()) {
    board.latest[index].reply = status;
  }
  --board.watchers;
  board.watcher_ended.notify_one();
}

// One line that redraws itself on a terminal; elsewhere, a plain line for each change.
class ProgressDisplay {
 public:
  explicit ProgressDisplay(FILE* out) : out_(out) {
    const char* term = std::getenv("TERM");
    terminal_ = isatty(fileno(out)) == 1 && (term == nullptr || std::string(term) != "dumb");
  }
  ~ProgressDisplay() {
    if (terminal_) std::fputs("\r\x1b[K", out_);
    std::fflush(out_);
  }

  void Show(const v1::Capture& capture, double elapsed_s) {
    if (capture.ranks().empty()) return;
    const std::string line = Printable("Capture " + capture.id() + ": " + ProgressLine(capture));
    if (terminal_) {
      winsize size{};
      ioctl(fileno(out_), TIOCGWINSZ, &size);
      const std::string full =
          absl::StrFormat("%c %s (%.0f s)", "|/-\\"[frame_++ % 4], line, elapsed_s);
      std::fprintf(out_, "\r\x1b[K%s", full.substr(0, size.ws_col - size_t{1}).c_str());
    } else if (line != last_line_) {
      std::fprintf(out_, "%s\n", line.c_str());
    }
    last_line_ = line;
    std::fflush(out_);
  }

 private:
  FILE* out_;
  bool terminal_ = false;
  unsigned frame_ = 0;
  std::string last_line_;
};

Outcome AwaitOutcome(const Arguments& arguments, const FollowOptions& options, Board& board) {
  ProgressDisplay display(arguments.json() ? stderr : stdout);
  const Clock::time_point start = Clock::now();
  while (true) {
    std::unique_lock lock(board.mutex);
    Outcome outcome = Merge(options.id, board.latest, options.selector);
    const double elapsed_s = std::chrono::duration<double>(Clock::now() - start).count();
    if (board.watchers == 0 || interrupted ||
        (options.timeout_s && elapsed_s >= *options.timeout_s)) {
      outcome.errors.insert(outcome.errors.end(), board.lost.begin(), board.lost.end());
      return outcome;
    }
    lock.unlock();
    display.Show(outcome.capture, elapsed_s);
    lock.lock();
    board.watcher_ended.wait_for(lock, kRedrawPeriod, [&] { return board.watchers == 0; });
  }
}

}  // namespace

void CatchInterrupt() {
  struct sigaction action {};
  action.sa_handler = [](int) { interrupted = true; };
  action.sa_flags = SA_RESTART | SA_RESETHAND;
  sigaction(SIGINT, &action, nullptr);
}

ExitCode Follow(const Arguments& arguments, Fleet& fleet, FollowOptions options) {
  const auto board = std::make_shared<Board>();
  const bool started_here = !options.started.empty();
  board->latest = std::move(options.started);
  {
    const std::lock_guard lock(board->mutex);
    for (size_t index = 0; index < fleet.size(); ++index) {
      if (!started_here) {
        board->latest.push_back({fleet.name(index), absl::UnavailableError("no answer yet")});
      } else if (const auto& reply = board->latest[index].reply; !reply.ok() || IsSettled(*reply)) {
        continue;
      }
      ++board->watchers;
      std::thread([&fleet, index, id = options.id, board] {
        WatchHost(fleet, index, id, *board);
      }).detach();
    }
  }

  const Outcome outcome = AwaitOutcome(arguments, options, *board);
  const ExitCode code = PrintOutcome(arguments, outcome, Goal::kDone);
  if (!IsFinal(outcome.capture.state())) {
    const std::string id = ShellQuote(outcome.capture.id());
    PrintNotice("the capture goes on");
    PrintNotice("  to wait for it: " + fleet.command_prefix() + " wait " + id);
    PrintNotice("  to cancel it:   " + fleet.command_prefix() + " cancel " + id);
  }
  return interrupted ? kInterrupted : code;
}

}  // namespace npud
