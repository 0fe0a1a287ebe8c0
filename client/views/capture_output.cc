#include "client/views/capture_output.h"

#include <absl/strings/str_cat.h>

#include <set>

#include "common/api/capture_state.h"

namespace npud {
namespace {

using Ranks = std::vector<const v1::RankResult*>;

// With more ranks than this, those with the same outcome share a row.
constexpr size_t kMaxUnfoldedRanks = 16;
constexpr int64_t kMaxRows = 24;
constexpr size_t kMaxWarningLines = 12;
constexpr std::array kProgressOrder = {v1::PENDING,   v1::ARMED,   v1::RUNNING,
                                       v1::FINISHING, v1::DONE,    v1::PARTIAL,
                                       v1::FAILED,    v1::REFUSED, v1::CANCELLED};
static_assert(kProgressOrder.size() == v1::State_MAX - v1::State_MIN + 1, "a state is not listed");

bool IsUnconfirmed(const v1::RankResult& rank) {
  return rank.unconfirmed() && rank.state() != v1::FAILED;
}

std::string RankNumbers(const Ranks& ranks) {
  std::vector<int64_t> numbers;
  for (const v1::RankResult* rank : ranks) {
    if (rank->has_rank()) numbers.push_back(rank->rank());
  }
  return TruncateList(FormatRanges(numbers));
}

std::string Steps(const v1::RankResult& rank, const v1::TraceOptions& options) {
  const bool planned = !IsFinal(rank.state()) && rank.state() != v1::FINISHING && !rank.stuck();
  if (rank.indirect()) return "";
  const int64_t count = planned ? options.iterations() : rank.steps_captured();
  if (planned && !rank.has_start_step()) {
    return count > 0 ? absl::StrCat("next ", count) : absl::StrCat(options.duration_ms(), " ms");
  }
  if (!rank.has_start_step() || count == 0) return "";
  std::string text = absl::StrCat(rank.start_step());
  if (count > 1) absl::StrAppend(&text, "-", rank.start_step() + count - 1);
  if (count < options.iterations()) {
    absl::StrAppend(&text, " (", count, " of ", options.iterations(), ")");
  }
  return text;
}

std::string Detail(const v1::RankResult& rank, bool folded) {
  const std::string path =
      folded && rank.has_path() ? rank.path().substr(0, rank.path().rfind('/') + 1) : rank.path();
  const std::string reason = rank.parsing() ? "still parsing" : rank.error();
  return reason.empty() || path.empty() ? reason + path : reason + ": " + path;
}

void PrintRanks(const v1::Capture& capture) {
  std::set<std::string> all_hosts;
  std::set<std::string> all_jobs;
  for (const v1::RankResult& rank : capture.ranks()) {
    all_hosts.insert(rank.host());
    all_jobs.insert(rank.job());
  }
  std::vector<Row> rows = {
      {"JOB", "ROLE", "RANK", "HOST", "PID", "STATE", "STEPS", "SIZE", "PAUSE", "PATH OR REASON"}};
  std::vector<Ranks> groups = FoldRows(capture.ranks(), kMaxUnfoldedRanks, [&](const auto& rank) {
    return Row{rank.job(), rank.role(), StateName(rank.state()), Steps(rank, capture.options()),
               Detail(rank, true)};
  });
  const int64_t left_out = std::ssize(groups) - kMaxRows;
  if (left_out > 0) {
    // Rows that stand for many ranks come first, then those that have an error.
    std::stable_partition(groups.begin(), groups.end(),
                          [](const Ranks& group) { return group[0]->has_error(); });
    std::stable_partition(groups.begin(), groups.end(),
                          [](const Ranks& group) { return group.size() > 1; });
    groups.resize(kMaxRows);
  }
  for (const Ranks& group : groups) {
    const v1::RankResult& first = *group.front();
    std::vector<std::string> hosts;
    int64_t bytes = 0;
    double pause_ms = 0;
    for (const v1::RankResult* rank : group) {
      hosts.push_back(rank->host());
      bytes += rank->size_bytes();
      pause_ms = std::max(pause_ms, rank->pause_ms());
    }
    rows.push_back({all_jobs.size() > 1 ? first.job() : "", first.role(), RankNumbers(group),
                    all_hosts.size() > 1 ? TruncateList(FoldHosts(hosts)) : "",
                    group.size() == 1 ? absl::StrCat(first.pid()) : "",
                    IsUnconfirmed(first) ? "unconfirmed" : StateName(first.state()),
                    Steps(first, capture.options()), bytes > 0 ? FormatBytes(bytes) : "",
                    pause_ms > 0 ? FormatSeconds(pause_ms / 1000) : "",
                    Detail(first, group.size() > 1)});
  }
  PrintTable(rows);
  if (left_out > 0) PrintLine("and " + Counted(left_out, "more row") + "; --json has every rank");
}

void PrintWarnings(const v1::Capture& capture) {
  for (const std::string& warning : capture.warnings()) PrintWarning(warning);
  std::map<std::string, Ranks> ranks_of_warning;
  for (const v1::RankResult& rank : capture.ranks()) {
    for (const std::string& warning : rank.warnings()) ranks_of_warning[warning].push_back(&rank);
  }
  size_t lines = 0;
  for (const auto& [warning, ranks] : ranks_of_warning) {
    if (++lines > kMaxWarningLines)
      return PrintNotice("there are more warnings; --json has them all");
    const bool everywhere = std::ssize(ranks) == capture.ranks_size();
    Row hosts;
    for (const v1::RankResult* rank : ranks) hosts.push_back(rank->host());
    const std::string where =
        ranks[0]->has_rank() ? "rank " + RankNumbers(ranks) : TruncateList(FoldHosts(hosts));
    std::set<std::string> roles;
    for (const v1::RankResult* rank : ranks) roles.insert(rank->role());
    roles.erase("");
    const std::string of_roles =
        roles.empty() ? "" : " of " + Join(Row(roles.begin(), roles.end()), ", ");
    PrintWarning((everywhere ? "" : where + of_roles + ": ") + warning);
  }
}

}  // namespace

Json CaptureAsJson(const v1::Capture& capture) {
  Json ranks = Json::array();
  for (const v1::RankResult& rank : capture.ranks()) {
    ranks.push_back({{"host", rank.host()},
                     {"pid", rank.pid()},
                     {"rank", OrNull(rank.has_rank(), rank.rank())},
                     {"job", OrNull(rank.has_job(), rank.job())},
                     {"role", TextOrNull(rank.role())},
                     {"group", TextOrNull(rank.group())},
                     {"backend", OrNull(rank.has_backend(), rank.backend())},
                     {"state", StateName(rank.state())},
                     {"start_step", OrNull(rank.has_start_step(), rank.start_step())},
                     {"steps_captured", rank.steps_captured()},
                     {"path", OrNull(rank.has_path(), rank.path())},
                     {"size_bytes", OrNull(rank.has_size_bytes(), rank.size_bytes())},
                     {"pause_ms", rank.pause_ms()},
                     {"stuck", rank.stuck()},
                     {"parsing", rank.parsing()},
                     {"indirect", rank.indirect()},
                     {"unconfirmed", rank.unconfirmed()},
                     {"warnings", Row(rank.warnings().begin(), rank.warnings().end())},
                     {"error", TextOrNull(rank.error())}});
  }
  return {{"id", capture.id()},
          {"state", StateName(capture.state())},
          {"created_unix_ms", OrNull(capture.has_created_unix_ms(), capture.created_unix_ms())},
          {"requester", OrNull(capture.has_requester(), capture.requester())},
          {"reason", OrNull(capture.has_reason(), capture.reason())},
          {"ranks", std::move(ranks)},
          {"warnings", Row(capture.warnings().begin(), capture.warnings().end())}};
}

Json OutcomeAsJson(const Outcome& outcome) {
  Json json = CaptureAsJson(outcome.capture);
  json.update(GapsAsJson(outcome.gaps));
  json.update(ErrorsAsJson(outcome.errors));
  return json;
}

std::string StateLabel(const v1::Capture& capture) {
  const bool is_over = std::ranges::all_of(capture.ranks(), IsOver);
  return is_over && !IsFinal(capture.state()) ? "unconfirmed" : StateName(capture.state());
}

std::string ProgressLine(const Progress& progress) {
  std::vector<std::string> parts;
  for (const v1::State state : kProgressOrder) {
    if (!progress.by_state.contains(state)) continue;
    const auto& [count, slowest, share_start_step] = progress.by_state.at(state);
    std::string& part = parts.emplace_back(Counted(count, "rank") + " ");
    part += slowest.parsing()        ? "parsing"
            : IsUnconfirmed(slowest) ? "unconfirmed"
                                     : StateName(state);
    if (state == v1::ARMED && slowest.has_start_step()) {
      part += share_start_step ? absl::StrCat(" for step ", slowest.start_step())
                               : " for different steps";
    } else if (state == v1::RUNNING && progress.iterations) {
      absl::StrAppend(&part, ", ", slowest.steps_captured(), " of ",
                      Counted(*progress.iterations, "step"));
    }
  }
  return Join(parts, "; ");
}

void PrintOutcome(const Arguments& arguments, const Outcome& outcome) {
  const v1::Capture& capture = outcome.capture;
  if (!arguments.json() && !capture.ranks().empty()) {
    if (!capture.id().empty()) PrintLine("Capture " + capture.id() + ": " + StateLabel(capture));
    if (capture.has_reason()) PrintLine("Why: " + capture.reason());
    PrintRanks(capture);
  }
  if (!arguments.json()) PrintWarnings(capture);
  PrintErrors(outcome.errors);
}

ExitCode ExitCodeOf(const Outcome& outcome, Goal goal) {
  if (MeetsGoal(outcome, goal)) return kSucceeded;
  for (const v1::RankResult& rank : outcome.capture.ranks()) {
    if (MeetsGoal(rank, outcome.capture.options(), goal) || rank.state() == v1::PARTIAL ||
        (outcome.IsUnknowable(rank) && goal == Goal::kDone)) {
      return kPartial;
    }
  }
  return CountUnreachable(outcome.errors) == outcome.host_count ? kUnreachable : kFailed;
}

ExitCode ReportOutcome(const Arguments& arguments, const Outcome& outcome, Goal goal) {
  PrintOutcome(arguments, outcome);
  if (arguments.json()) PrintJson(OutcomeAsJson(outcome));
  return ExitCodeOf(outcome, goal);
}

}  // namespace npud
