// The coordinator's part for captures that are past: counting, storing and forgetting them.
#include <algorithm>

#include "daemon/core/coordinator.h"
#include "proto/capture_state.h"

namespace npud {

bool Coordinator::Capture::HasEnded() const {
  return std::all_of(ranks.begin(), ranks.end(),
                     [](const Rank& rank) { return IsOver(rank.result); });
}

std::map<v1::State, int64_t> Coordinator::CountOutcomes() {
  for (auto& [id, capture] : captures_) CountOutcome(capture);
  return outcomes_;
}

void Coordinator::CountOutcome(Capture& capture) {
  if (capture.counted || !capture.HasEnded()) return;
  const auto view = View({.sees_all_jobs = true}, capture);
  if (!view || !IsFinal(view->state())) return;
  capture.counted = true;
  ++outcomes_[view->state()];
}

daemon::StoredCapture Coordinator::Record(const std::string& id) const {
  daemon::StoredCapture record;
  const auto found = captures_.find(id);
  if (found == captures_.end()) return record;
  const Capture& capture = found->second;
  *record.mutable_capture() = capture.header;
  record.set_cancelled(capture.cancelled);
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
  if (captures_.contains(stored.id()) || stored.ranks_size() != record.owners_size()) return;
  Capture& capture = AddCapture(stored.id());
  capture.header = stored;
  capture.header.clear_ranks();
  capture.header.clear_unreported_ranks();
  capture.cancelled = record.cancelled();
  if (stored.has_unreported_ranks()) {
    capture.ranks_before_restart = stored.ranks_size() + stored.unreported_ranks();
  }
  for (int i = 0; i < stored.ranks_size(); ++i) {
    const daemon::StoredCapture::Owner& owner = record.owners(i);
    if (owner.has_instance()) capture.rank_of_instance[{owner.uid(), owner.instance()}] = i;
    capture.ranks.push_back(
        {.result = stored.ranks(i), .uid = owner.uid(), .presumed_dead = owner.presumed_dead()});
  }
  capture.counted = capture.HasEnded();
  if (!capture.counted) {
    deadlines_.emplace(host_.Now() + kSilenceTimeout, std::pair(stored.id(), Awaited::kReturn));
  }
}

void Coordinator::ForgetOldCaptures() {
  while (capture_order_.size() >= kMaxSettledCaptures) {
    std::map<uid_t, size_t> ended;
    for (const auto& [id, capture] : captures_) {
      if (capture.counted || capture.HasEnded()) ++ended[capture.owner()];
    }
    if (ended.empty()) return;
    const uid_t owner = std::max_element(ended.begin(), ended.end(), [](auto a, auto b) {
                          return a.second < b.second;
                        })->first;
    const auto oldest = std::find_if(capture_order_.begin(), capture_order_.end(), [&](auto& id) {
      const Capture& capture = captures_.at(id);
      return capture.owner() == owner && capture.HasEnded();
    });
    if (oldest == capture_order_.end()) return;
    const std::string id = *oldest;
    CountOutcome(captures_.at(id));
    captures_.erase(id);
    capture_order_.erase(oldest);
    std::erase_if(deadlines_, [&](const auto& deadline) { return deadline.second.first == id; });
    on_change_(id);
  }
}

}  // namespace npud
