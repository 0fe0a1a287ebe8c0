// The coordinator's part for captures that are past: counting, storing and forgetting them.
#include <algorithm>

#include "common/api/capture_state.h"
#include "daemon/core/coordinator.h"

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
  Capture& capture = AddCapture(stored.id(), record.owners().empty() ? 0 : record.owners(0).uid());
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
  if (!capture.counted) AddDeadline(capture, Awaited::kReturn, kSilenceTimeout);
}

void Coordinator::PutNewestInOrder() {
  const auto created = [&](const std::string& id) {
    return captures_.at(id).header.created_unix_ms();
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
                                     [&](const auto& id) { return captures_.at(id).HasEnded(); });
    if (oldest == order->end()) continue;
    auto forgotten = captures_.extract(*oldest);
    order->erase(oldest);
    capture_order_.erase(std::find(capture_order_.begin(), capture_order_.end(), forgotten.key()));
    for (const Deadline& deadline : forgotten.mapped().deadlines) deadlines_.erase(deadline);
    CountOutcome(forgotten.mapped());
    on_change_(forgotten.key());
    return true;
  }
  return false;
}

}  // namespace npud
