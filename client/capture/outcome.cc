#include "client/capture/outcome.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <set>

#include "common/api/agreement.h"
#include "common/api/capture_state.h"

namespace npud {
namespace {

bool Narrows(const v1::Selector& selector) {
  return !selector.pids().empty() || !selector.rank_list().empty() || !selector.job().empty() ||
         selector.job_id() != 0 || !selector.pod_uids().empty();
}

void AddHost(const std::string& host, const v1::Capture& part, v1::Capture& whole) {
  whole.set_id(part.id());
  if (part.has_options()) *whole.mutable_options() = part.options();
  if (part.has_requester()) whole.set_requester(part.requester());
  if (part.has_reason()) whole.set_reason(part.reason());
  if (part.has_created_unix_ms()) whole.set_created_unix_ms(part.created_unix_ms());
  whole.set_release_round(std::max(whole.release_round(), part.release_round()));
  whole.set_unreported_ranks(whole.unreported_ranks() + part.unreported_ranks());
  for (const std::string& warning : part.warnings()) {
    if (std::ranges::count(whole.warnings(), warning) == 0) {
      whole.add_warnings(warning);
    }
  }
  for (const v1::RankResult& rank : part.ranks()) {
    v1::RankResult& added = *whole.add_ranks() = rank;
    if (!host.empty()) added.set_host(host);
  }
}

void WarnOfMissingRanks(const v1::Selector* selector, Outcome& outcome) {
  v1::Capture& capture = outcome.capture;
  if (capture.unreported_ranks() > 0) {
    capture.add_warnings(Counted(capture.unreported_ranks(), "rank") +
                         " did not report after npud restarted");
    outcome.incomplete = true;
  }
  if (selector == nullptr || selector->has_process_limit()) return;
  std::set<int64_t> missing(selector->rank_list().begin(), selector->rank_list().end());
  for (const v1::RankResult& rank : capture.ranks()) {
    if (rank.indirect() && !rank.has_rank()) return;  // It stands for ranks that it does not name.
    if (rank.has_rank()) missing.erase(rank.rank());
  }
  if (missing.empty()) return;
  capture.add_warnings("no host has these ranks of --rank-list: " +
                       FormatRanges({missing.begin(), missing.end()}));
  outcome.incomplete = true;
}

void FindPromisedRanks(Outcome& outcome) {
  std::map<std::string, std::pair<int64_t, std::set<int64_t>>> jobs;  // World size, and ranks seen.
  for (const v1::RankResult& rank : outcome.capture.ranks()) {
    auto& [size, seen] = jobs[rank.job()];
    size = std::clamp<int64_t>(rank.world_size(), size, kMaxListItems);
    seen.insert(rank.rank());
  }
  for (const auto& [job, known] : jobs) {
    for (int64_t rank = 0; rank < known.first; ++rank) {
      if (!known.second.contains(rank)) outcome.missing_ranks[job].push_back(rank);
    }
    if (!outcome.missing_ranks.contains(job)) continue;
    outcome.capture.add_warnings(
        absl::StrCat(job, " has ", known.first, " ranks, and no host reported these: ",
                     TruncateList(FormatRanges(outcome.missing_ranks[job])),
                     "; are all of its hosts named, and running npud?"));
  }
}

void WarnOfDifferentSteps(v1::Capture& capture) {
  std::map<std::string, std::vector<int64_t>> starts_of_job;
  for (const v1::RankResult& rank : capture.ranks()) {
    if (rank.has_start_step() && rank.has_job())
      starts_of_job[rank.job()].push_back(rank.start_step());
  }
  if (starts_of_job.size() > 1 && NeedsAgreement(capture.options())) {
    capture.add_warnings(absl::StrCat("these are ", starts_of_job.size(),
                                      " unrelated jobs, so each starts at its own next step"));
  }
  for (const auto& [job, starts] : starts_of_job) {
    const auto [least, most] = std::ranges::minmax_element(starts);
    if (*least == *most) continue;
    capture.add_warnings(absl::StrCat(
        "the ranks of ", job, " do not run in lockstep, so they start at different steps (",
        TruncateList(FormatRanges(starts)),
        "), each at its own next; if only their counts differ, npushim.set_step() aligns them"));
  }
}

}  // namespace

Outcome Merge(const std::string& id, const CaptureReplies& replies, const v1::Selector* selector) {
  Outcome outcome{.errors = ErrorsOf(replies), .host_count = replies.size()};
  v1::Capture& capture = outcome.capture;
  capture.set_id(id);
  std::set<std::string> daemons;  // One may have been reached under two names.
  for (const auto& [host, reply] : replies) {
    if (reply.ok() && (!reply->has_daemon() || daemons.insert(reply->daemon()).second))
      AddHost(host, *reply, capture);
  }
  if (capture.ranks().empty()) {
    capture.set_state(CountUnreachable(outcome.errors) > 0 ? v1::FAILED : v1::REFUSED);
    return outcome;
  }
  if (selector == nullptr || Narrows(*selector)) IgnoreNotFound(outcome.errors);
  auto& ranks = *capture.mutable_ranks();
  std::stable_sort(ranks.pointer_begin(), ranks.pointer_end(), [](const auto* a, const auto* b) {
    return a->job() != b->job() ? a->job() < b->job() : a->rank() < b->rank();
  });
  WarnOfMissingRanks(selector, outcome);
  if (selector != nullptr && selector->pids().empty() && selector->rank_list().empty() &&
      !selector->has_process_limit()) {
    FindPromisedRanks(outcome);
  }
  WarnOfDifferentSteps(capture);
  capture.set_state(OverallState(capture));
  if (capture.state() == v1::DONE && (outcome.incomplete || !outcome.errors.empty())) {
    capture.set_state(v1::PARTIAL);
  }
  return outcome;
}

Row TracePaths(const v1::Capture& capture) {
  Row paths;
  for (const v1::RankResult& rank : capture.ranks()) {
    if (rank.has_path()) paths.push_back(rank.path());
  }
  return paths;
}

bool MeetsGoal(const v1::RankResult& rank, const v1::TraceOptions& options, Goal goal) {
  const v1::State state = rank.state();
  if (rank.stuck()) return false;
  if (goal == Goal::kStopped) return state == v1::FINISHING || IsFinal(state);
  if (state == v1::DONE) return true;
  if (goal == Goal::kArmed) return state == v1::PENDING ? rank.indirect() : !IsFinal(state);
  return rank.parsing() && options.async_mode();
}

bool MeetsGoal(const Outcome& outcome, Goal goal) {
  const v1::Capture& capture = outcome.capture;
  const auto meets = [&](const auto& rank) { return MeetsGoal(rank, capture.options(), goal); };
  return outcome.errors.empty() && !outcome.incomplete && !capture.ranks().empty() &&
         std::ranges::all_of(capture.ranks(), meets);
}

std::vector<v1::Capture> MergeLists(const std::vector<HostReply<v1::CaptureList>>& lists) {
  std::map<std::string, CaptureReplies> parts_of_id;
  Row ids;  // In the daemons' order, which holds for captures of the same millisecond.
  for (const auto& [host, list] : lists) {
    if (!list.ok()) continue;
    for (const v1::Capture& part : list->captures()) {
      if (!parts_of_id.contains(part.id())) ids.push_back(part.id());
      parts_of_id[part.id()].push_back({host, part});
    }
  }
  std::vector<v1::Capture> captures;
  for (const std::string& id : ids) captures.push_back(Merge(id, parts_of_id[id], nullptr).capture);
  // Of a capture with no time, all that is known is whether it still goes on.
  const auto time = [](const v1::Capture& capture) {
    return capture.has_created_unix_ms() || IsSettled(capture) ? capture.created_unix_ms()
                                                               : INT64_MAX;
  };
  std::ranges::stable_sort(captures,
                           [&](const auto& a, const auto& b) { return time(a) < time(b); });
  return captures;
}

std::string ResolveId(Fleet& fleet, const std::string& id) {
  if (!id.empty() || fleet.size() == 1) return Trim(id);
  const auto captures = MergeLists(fleet.AskAll(&DaemonConnection::List));
  return captures.empty() ? "" : captures.back().id();
}

}  // namespace npud
