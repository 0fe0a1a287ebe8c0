#include "client/capture/follow.h"

#include <atomic>
#include <condition_variable>
#include <csignal>
#include <filesystem>
#include <mutex>
#include <nlohmann/json.hpp>
#include <set>
#include <thread>

#include "client/capture/capture_output.h"
#include "client/fetch/fetch.h"
#include "client/shell/progress.h"
#include "client/views/analysis_output.h"
#include "common/api/capture_state.h"
#include "common/api/status.h"

namespace npud {
namespace {

using Clock = std::chrono::steady_clock;
using Replies = std::vector<HostReply<v1::Capture>>;

constexpr std::chrono::milliseconds kRedrawPeriod{100};
// However short --timeout is, a host has this long for its first answer, or it would seem dead.
constexpr double kFirstAnswerSeconds = 5;

std::atomic<bool> interrupted = false;

// What the watching threads have heard. They may outlive Follow, so they share ownership.
struct Board {
  std::mutex mutex;
  std::condition_variable watcher_ended;
  Replies latest;
  std::vector<HostError> lost;
  size_t watchers = 0;
  std::set<size_t> unheard;  // Hosts that have given neither a view nor an error.
};

void WatchHost(Fleet& fleet, size_t index, const std::string& id, Board& board) {
  const auto daemon = fleet.Daemon(index);
  absl::Status status = daemon.status();
  if (daemon.ok()) {
    status = (*daemon)->Watch(id, [&](const v1::Capture& capture) {
      const std::lock_guard lock(board.mutex);
      board.latest[index].reply = capture;
      board.unheard.erase(index);
    });
  }
  const std::lock_guard lock(board.mutex);
  if (!status.ok() && board.latest[index].reply.ok()) {
    board.lost.push_back({fleet.name(index), status});
    for (v1::RankResult& rank : *board.latest[index].reply->mutable_ranks()) {
      if (IsOver(rank)) continue;
      rank.set_unconfirmed(true);
      rank.set_error("it was " + StateName(rank.state()) +
                     " when its daemon was last heard; what came of it is not known");
    }
  } else if (!status.ok()) {
    board.latest[index].reply = status;
  }
  board.unheard.erase(index);
  --board.watchers;
  board.watcher_ended.notify_one();
}

Outcome AwaitOutcome(const Arguments& arguments, const FollowOptions& options, Board& board) {
  ProgressDisplay display(arguments.json() ? stderr : stdout);
  const Clock::time_point start = Clock::now();
  while (true) {
    std::unique_lock lock(board.mutex);
    Outcome outcome = Merge(options.id, board.latest, options.selector);
    const double elapsed_s = std::chrono::duration<double>(Clock::now() - start).count();
    const bool timed_out = options.timeout_s && elapsed_s >= *options.timeout_s &&
                           (board.unheard.empty() || elapsed_s >= kFirstAnswerSeconds);
    if (board.watchers == 0 || interrupted || timed_out) {
      outcome.errors.insert(outcome.errors.end(), board.lost.begin(), board.lost.end());
      return outcome;
    }
    lock.unlock();
    if (!outcome.capture.ranks().empty()) {
      display.Show("Capture " + outcome.capture.id() + ": " + ProgressLine(outcome.capture));
    }
    lock.lock();
    board.watcher_ended.wait_for(lock, kRedrawPeriod, [&] { return board.watchers == 0; });
  }
}

// Returns whether it worked.
bool AddSummary(const Arguments& arguments, const Row& paths, Json& json) {
  std::error_code ignored;
  const auto absent = std::find_if(paths.begin(), paths.end(), [&](const std::string& path) {
    return !std::filesystem::exists(path, ignored);
  });
  std::string error = paths.empty()           ? "there is no trace"
                      : absent != paths.end() ? *absent + " is not on this host; add --fetch DIR"
                                              : "";
  const auto report = error.empty()
                          ? RunAnalysis([&] { return analysis::Summarize(paths, ""); }, error)
                          : std::nullopt;
  json["summary"] = report ? ReportAsJson(*report) : Json{{"error", error}};
  if (!report) {
    PrintNotice("no summary: " + error);
  } else if (!arguments.json()) {
    PrintLine("");
    PrintReport(*report);
  }
  return report.has_value();
}

// Prints the outcome, with what --fetch and --summary add to it.
ExitCode PrintWithSequels(const Arguments& arguments, Fleet& fleet, const Outcome& outcome) {
  std::signal(SIGINT, SIG_DFL);
  if (!arguments.json()) PrintOutcome(arguments, outcome, Goal::kDone);
  Json json = arguments.json() ? OutcomeAsJson(outcome) : CaptureAsJson(outcome.capture);
  bool succeeded = true;
  if (arguments.Has("--fetch")) {
    succeeded = Fetch(arguments, fleet, outcome.capture.id(), arguments.Get("--fetch"),
                      json["fetched"]) == kSucceeded;
  }
  Row paths;
  for (const Json& rank : (arguments.Has("--fetch") ? json["fetched"] : json)["ranks"]) {
    if (rank["path"].is_string()) paths.push_back(rank["path"]);
  }
  if (arguments.IsOn("--summary")) succeeded &= AddSummary(arguments, paths, json);
  if (arguments.json()) PrintJson(json);
  const ExitCode code = ExitCodeOf(outcome, Goal::kDone);
  return code == kSucceeded && !succeeded ? kPartial : code;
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
        board->unheard.insert(index);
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
  const bool has_sequels = (arguments.Has("--fetch") || arguments.IsOn("--summary")) &&
                           !interrupted && !outcome.capture.ranks().empty();
  const ExitCode code = has_sequels ? PrintWithSequels(arguments, fleet, outcome)
                                    : PrintOutcome(arguments, outcome, Goal::kDone);
  const auto& ranks = outcome.capture.ranks();
  if (std::any_of(ranks.begin(), ranks.end(), [&](const auto& rank) {
        return !IsFinal(rank.state()) && !outcome.IsUnknowable(rank);
      })) {
    const std::string id = ShellQuote(outcome.capture.id());
    PrintNotice(outcome.errors.empty() ? "the capture goes on"
                                       : "the capture may still be going on");
    PrintNotice("  to wait for it: " + fleet.command_prefix() + " wait " + id);
    PrintNotice("  to cancel it:   " + fleet.command_prefix() + " cancel " + id);
  }
  return interrupted ? kInterrupted : code;
}

}  // namespace npud
