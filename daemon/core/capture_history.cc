// The coordinator's part for captures that are past: counting, storing, rebuilding and
// forgetting them.
#include <algorithm>

#include "common/api/capture_state.h"
#include "common/api/roster.h"
#include "common/request/trace.h"
#include "daemon/core/coordinator.h"

namespace npud {

bool Coordinator::Capture::HasEnded() const {
  return std::all_of(ranks.begin(), ranks.end(),
                     [](const Rank& rank) { return IsOver(rank.result); });
}

std::map<v1::State, int64_t> Coordinator::CountOutcomes() {
  for (auto& [key, capture] : captures_) CountOutcome(capture);
  return outcomes_;
}

void Coordinator::CountOutcome(Capture& capture) {
  if (capture.counted || !capture.HasEnded()) return;
  const auto view = View({.sees_all_jobs = true}, capture);
  if (!view || !IsFinal(view->state())) return;
  capture.counted = true;
  ++outcomes_[view->state()];
}

daemon::StoredCapture Coordinator::Record(const std::string& key) const {
  daemon::StoredCapture record;
  const auto found = captures_.find(key);
  if (found == captures_.end()) return record;
  const Capture& capture = found->second;
  *record.mutable_capture() = capture.header;
  record.set_cancelled(capture.cancelled);
  record.set_key(key);
  record.set_name_in_jobs(capture.name_in_jobs);
  record.set_requester(capture.requester);
  record.set_request_digest(capture.request_digest);
  if (capture.ranks_before_restart) {
    record.mutable_capture()->set_unreported_ranks(*capture.ranks_before_restart -
                                                   std::ssize(capture.ranks));
  }
  for (const Rank& rank : capture.ranks) {
    *record.mutable_capture()->add_ranks() = rank.result;
    daemon::StoredCapture::Owner& owner = *record.add_owners();
    owner.set_uid(rank.uid);
    owner.set_presumed_dead(rank.presumed_dead);
  }
  for (const auto& [who, index] : capture.rank_of_instance) {
    record.mutable_owners(static_cast<int>(index))->set_instance(who.second);
  }
  return record;
}

void Coordinator::Restore(const daemon::StoredCapture& record) {
  const v1::Capture& stored = record.capture();
  const std::string& key = record.has_key() ? record.key() : stored.id();
  if (key.empty() || captures_.contains(key) || stored.ranks_size() != record.owners_size()) return;
  Capture& capture =
      AddCapture(key, stored.id(), record.owners().empty() ? 0 : record.owners(0).uid());
  capture.name_in_jobs = record.has_name_in_jobs() ? record.name_in_jobs() : stored.id();
  capture.requester = record.has_requester() ? record.requester() : stored.requester();
  capture.request_digest = record.request_digest();
  capture.header = stored;
  capture.header.clear_ranks();
  capture.header.clear_unreported_ranks();
  capture.cancelled = record.cancelled();
  if (stored.has_unreported_ranks()) {
    capture.ranks_before_restart = stored.ranks_size() + stored.unreported_ranks();
  }
  for (int i = 0; i < stored.ranks_size(); ++i) {
    const daemon::StoredCapture::Owner& owner = record.owners(i);
    if (owner.has_instance()) {
      capture.rank_of_instance[{owner.uid(), owner.instance()}] = i;
      capture_of_name_in_jobs_[{owner.uid(), capture.name_in_jobs}] = key;
    }
    Rank& rank = capture.ranks.emplace_back(Rank{
        .result = stored.ranks(i), .uid = owner.uid(), .presumed_dead = owner.presumed_dead()});
    // An older daemon left a rank that never came back in its last state.
    if (rank.presumed_dead && !IsFinal(rank.result.state())) rank.result.set_state(v1::FAILED);
  }
  capture.counted = capture.HasEnded();
  if (!capture.counted) AddDeadline(capture, Awaited::kReturnAfterRestart, kSilenceTimeout);
}

Coordinator::Rank* Coordinator::AdoptRank(const Process& process, const RankReport& report) {
  const auto known = captures_.find(KeyInJobs(process.identity.uid, report.capture_id));
  Capture* capture =
      known != captures_.end() ? &known->second : Rebuild(process.identity.uid, report);
  if (capture == nullptr || std::ssize(capture->ranks) >= capture->ranks_before_restart.value_or(0))
    return nullptr;
  return &AddRank(*capture, process);
}

Coordinator::Capture* Coordinator::Rebuild(uid_t user, const RankReport& report) {
  daemon::Memo memo;
  if (!memo.ParseFromString(report.origin.memo)) memo.Clear();
  const std::string& id = memo.has_id() ? memo.id() : report.capture_id;
  if (!request::CheckId(id).ok() || !request::CheckId(report.capture_id).ok()) return nullptr;
  const auto created = report.origin.created_unix_ms;
  for (auto [at, end] = captures_of_id_.equal_range(id); at != end; ++at) {
    Capture& capture = captures_.at(at->second);
    const bool differs =
        !capture.requester.empty() && memo.has_requester() && capture.requester != memo.requester();
    if (!differs && !capture.ranks_before_restart) return nullptr;  // This daemon knows its ranks.
    // Another user's rank of the same request may have reported first.
    if (!differs && capture.name_in_jobs == report.capture_id &&
        capture.header.created_unix_ms() == created.value_or(0) &&
        capture.ranks_before_restart > std::ssize(capture.ranks)) {
      return &capture;
    }
  }
  Capture& capture = AddCapture(NewKey(id), id, user);
  capture.name_in_jobs = report.capture_id;
  capture.requester = ValidUtf8(memo.requester());
  capture.request_digest = memo.request_digest();
  if (memo.has_roster()) *capture.header.mutable_roster() = WithoutHosts(memo.roster());
  capture.ranks_before_restart = std::max<int64_t>(report.origin.rank_count, 1);
  // A job cannot make its capture the newest for good.
  if (created) {
    capture.header.set_created_unix_ms(std::min(*created, host_.NowUnixMs()));
    PutNewestInOrder();
  }
  capture.header.add_warnings(
      "npud restarted; this result has only what the ranks have reported since the restart");
  return &capture;
}

void Coordinator::PutNewestInOrder() {
  const auto created = [&](const std::string& key) {
    return captures_.at(key).header.created_unix_ms();
  };
  for (auto at = capture_order_.end() - 1;
       at != capture_order_.begin() && created(*(at - 1)) > created(*at); --at) {
    std::iter_swap(at - 1, at);
  }
}

bool Coordinator::ForgetAnOldCapture() {
  std::multimap<size_t, std::deque<std::string>*, std::greater<>> longest_first;
  for (auto& [owner, order] : capture_order_of_owner_) longest_first.emplace(order.size(), &order);
  for (const auto& [size, order] : longest_first) {
    const auto oldest = std::find_if(order->begin(), order->end(),
                                     [&](const auto& key) { return captures_.at(key).HasEnded(); });
    if (oldest == order->end()) continue;
    auto forgotten = captures_.extract(*oldest);
    order->erase(oldest);
    capture_order_.erase(std::find(capture_order_.begin(), capture_order_.end(), forgotten.key()));
    const auto is_its = [&](const auto& entry) { return entry.second == forgotten.key(); };
    std::erase_if(captures_of_id_, is_its);
    std::erase_if(capture_of_name_in_jobs_, is_its);
    for (const Deadline& deadline : forgotten.mapped().deadlines) deadlines_.erase(deadline);
    CountOutcome(forgotten.mapped());
    on_change_(forgotten.key());
    return true;
  }
  return false;
}

}  // namespace npud
