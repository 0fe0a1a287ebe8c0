#include "client/capture/outcome.h"

#include <absl/container/flat_hash_set.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <deque>
#include <set>

#include "common/api/agreement.h"
#include "common/api/capture_state.h"
#include "common/api/peers.h"

namespace npud {
namespace {

// What a restarted daemon has rebuilt has neither requester nor options, and fits any request.
bool AreOneRequest(const v1::Capture& a, const v1::Capture& b) {
  return !a.has_requester() || !b.has_requester() ||
         (a.requester() == b.requester() &&
          a.options().SerializeAsString() == b.options().SerializeAsString());
}

// Hosts may have one id for different requests. One across hosts is meant, else the newest.
const v1::Capture* MeantRequest(const CaptureReplies& replies) {
  const auto weight = [](const v1::Capture& part) {
    return std::tuple(part.has_requester(), part.has_roster(), part.created_unix_ms());
  };
  const v1::Capture* meant = nullptr;
  for (const auto& [host, reply] : replies) {
    if (reply.ok() && (meant == nullptr || weight(*meant) < weight(*reply))) meant = &*reply;
  }
  return meant;
}

// Returns the replies with an error in place of each other request; nothing if there is none.
std::optional<CaptureReplies> SetAsideOtherRequests(const CaptureReplies& replies,
                                                    Outcome& outcome) {
  const v1::Capture* meant = MeantRequest(replies);
  std::optional<CaptureReplies> corrected;
  for (size_t index = 0; index < replies.size(); ++index) {
    const absl::StatusOr<v1::Capture>& reply = replies[index].reply;
    if (!reply.ok() || AreOneRequest(*meant, *reply)) continue;
    if (!corrected) corrected = replies;
    const std::string text = absl::StrCat("its capture ", reply->id(), " is another request, by ",
                                          reply->requester(), ", and is left out");
    // A roster says by itself whether this host is missed.
    (*corrected)[index].reply = meant->has_roster() && !reply->has_roster()
                                    ? absl::NotFoundError(text)
                                    : absl::AlreadyExistsError(text);
    outcome.foreign.push_back(index);
  }
  return corrected;
}

void AddHost(const std::string& host, const v1::Capture& part, v1::Capture& whole) {
  // One host may need the requester's name to tell it from another capture.
  if (whole.ranks().empty() || part.id().size() > whole.id().size()) whole.set_id(part.id());
  if (part.has_all_ranks()) whole.set_all_ranks(part.all_ranks());
  if (part.has_rank_list()) whole.set_rank_list(part.rank_list());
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

void WarnOfDifferentSteps(v1::Capture& capture) {
  std::set<std::string> jobs;
  std::map<std::pair<std::string, std::string>, std::vector<int64_t>> starts_of_peers;
  for (const v1::RankResult& rank : capture.ranks()) {
    if (!rank.has_start_step() || !rank.has_job()) continue;
    jobs.insert(rank.job());
    starts_of_peers[{PartName(rank), rank.group()}].push_back(rank.start_step());
  }
  if (jobs.size() > 1 && NeedsAgreement(capture.options())) {
    capture.add_warnings(absl::StrCat("these are ", jobs.size(),
                                      " unrelated jobs, so each starts at its own next step"));
  }
  for (const auto& [peers, starts] : starts_of_peers) {
    const auto [least, most] = std::ranges::minmax_element(starts);
    if (*least == *most) continue;
    capture.add_warnings(absl::StrCat(
        "the ranks of ", peers.first, " do not run in lockstep, so they start at different steps (",
        TruncateList(FormatRanges(starts)),
        "), each at its own next; if only their counts differ, npushim.set_step() aligns them"));
  }
}

// Without `counts_errors`, a host's error matters only if the capture should have that host.
Outcome MergeParts(const std::string& id, const CaptureReplies& all, const v1::Selector* selector,
                   bool counts_errors) {
  Outcome outcome{.host_count = all.size()};
  const auto corrected = SetAsideOtherRequests(all, outcome);
  const CaptureReplies& replies = corrected ? *corrected : all;
  if (counts_errors) outcome.errors = ErrorsOf(replies);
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
  if (selector != nullptr) NoteAskedRanks(*selector, capture);
  outcome.gaps = FindGaps(replies, outcome.errors, capture);
  WarnOfDifferentSteps(capture);
  capture.set_state(OverallState(capture));
  if (capture.state() == v1::DONE && (outcome.gaps.any || !outcome.errors.empty())) {
    capture.set_state(v1::PARTIAL);
  }
  return outcome;
}

}  // namespace

Outcome Merge(const std::string& id, const CaptureReplies& replies, const v1::Selector* selector) {
  return MergeParts(id, replies, selector, /*counts_errors=*/true);
}

std::vector<const v1::Capture*> PartsOf(const CaptureReplies& replies) {
  const v1::Capture* meant = MeantRequest(replies);
  std::vector<const v1::Capture*> parts;
  absl::flat_hash_set<std::string_view> daemons;
  for (const auto& [host, reply] : replies) {
    if (reply.ok() && AreOneRequest(*meant, *reply) &&
        (!reply->has_daemon() || daemons.insert(reply->daemon()).second))
      parts.push_back(&*reply);
  }
  return parts;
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
  return outcome.errors.empty() && !outcome.gaps.any && !capture.ranks().empty() &&
         std::ranges::all_of(capture.ranks(), meets);
}

std::vector<Outcome> MergeLists(const std::vector<HostReply<v1::CaptureList>>& lists) {
  struct Request {
    const v1::Capture* first = nullptr;
    std::map<size_t, const v1::Capture*> parts;  // By host.
  };
  std::deque<Request> requests;  // In the daemons' order, which holds within one millisecond.
  std::map<std::string, std::vector<Request*>> requests_of_id;
  CaptureReplies none;
  for (const auto& [host, list] : lists) {
    const size_t index = none.size();
    none.push_back({host, list.ok() ? absl::NotFoundError("") : list.status()});
    if (!list.ok()) continue;
    for (const v1::Capture& part : list->captures()) {
      std::vector<Request*>& same_id = requests_of_id[part.id().substr(0, part.id().find('@'))];
      const auto known = std::ranges::find_if(same_id, [&](const Request* each) {
        return !each->parts.contains(index) && AreOneRequest(*each->first, part);
      });
      Request& request =
          known != same_id.end() ? **known : *same_id.emplace_back(&requests.emplace_back());
      if (request.first == nullptr || !request.first->has_requester()) request.first = &part;
      request.parts[index] = &part;
    }
  }
  std::vector<Outcome> captures;
  for (const auto& [first, parts] : requests) {
    CaptureReplies replies = none;
    for (const auto& [index, part] : parts) replies[index].reply = *part;
    captures.push_back(MergeParts(first->id(), replies, nullptr, /*counts_errors=*/false));
  }
  // Of a capture with no time, all that is known is whether it still goes on.
  const auto time = [](const Outcome& outcome) {
    const v1::Capture& capture = outcome.capture;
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
  return captures.empty() ? "" : captures.back().capture.id();
}

}  // namespace npud
