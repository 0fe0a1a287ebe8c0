// The coordinator's part for what a rank cannot say: that it has died, or missed a deadline.
#include <absl/strings/str_cat.h>

#include "common/api/capture_state.h"
#include "daemon/core/coordinator.h"

namespace npud {

std::optional<Time> Coordinator::NextDeadline() const {
  return deadlines_.empty() ? std::nullopt : std::optional(std::get<Time>(*deadlines_.begin()));
}

void Coordinator::Expire() {
  while (!deadlines_.empty() && NextDeadline() <= host_.Now()) {
    const Deadline deadline = deadlines_.extract(deadlines_.begin()).value();
    const auto& [time, id, awaited] = deadline;
    Capture& capture = captures_.at(id);
    capture.deadlines.erase(deadline);
    for (Rank& rank : capture.ranks) ExpireRank(id, rank, awaited);
  }
}

void Coordinator::AddDeadline(Capture& capture, Awaited awaited, Time::duration from_now) {
  const Deadline deadline(host_.Now() + from_now, capture.header.id(), awaited);
  deadlines_.insert(deadline);
  capture.deadlines.insert(deadline);
}

void Coordinator::AwaitAnswer(Rank& rank, int round) {
  rank.awaited_round = round;
  rank.answer_due = host_.Now() + kAnswerTimeout;
}

void Coordinator::End(v1::RankResult& result, v1::State state, const std::string& error) {
  result.set_state(state);
  result.set_error(error);
  result.clear_stuck();
  result.clear_parsing();
  result.clear_held();
}

void Coordinator::EndWithoutReport(Rank& rank) {
  v1::RankResult& result = rank.result;
  if (IsOver(result) || (result.parsing() && rank.parser_attached)) return;
  rank.presumed_dead = true;
  if (result.parsing()) {
    End(result, v1::PARTIAL, "the parser ended without a result; the raw data is kept");
  } else if (IsWaiting(result.state())) {
    End(result, v1::FAILED, "the process died before the capture began");
  } else {
    End(result, v1::FAILED, "the process died during the capture, before its trace was written");
  }
}

void Coordinator::ExpireRank(const std::string& capture_id, Rank& rank, Awaited awaited) {
  const Process* process = processes_.Find(rank.process);
  if (IsOver(rank.result)) return;
  if (awaited == Awaited::kReturn && process == nullptr) {
    End(rank.result, rank.result.state(),
        "npud restarted during the capture, and the process has not reported since");
    rank.result.set_unconfirmed(true);
    rank.presumed_dead = true;
    on_change_(capture_id);
  }
  if (awaited == Awaited::kReturn || process == nullptr) return;
  if (awaited == Awaited::kAnswer) {
    if (!rank.awaited_round || host_.Now() < rank.answer_due) return;
    rank.awaited_round.reset();
    if (!IsWaiting(rank.result.state())) return on_change_(capture_id);
    End(rank.result, v1::FAILED,
        absl::StrCat("the process did not answer within ", kAnswerTimeout.count(),
                     " s; is it stopped?"));
  } else if (!IsPastRecording(rank.result.state())) {
    rank.result.set_error(rank.result.state() == v1::RUNNING
                              ? "the process does not answer, and its profiler is still on"
                              : "the process does not answer; is it stopped?");
    rank.result.set_state(v1::FINISHING);
    rank.result.set_stuck(true);
  } else {
    return;
  }
  // When it wakes, it must not capture what its user was told had ended.
  process->link->Cancel(capture_id);
  on_change_(capture_id);
}

}  // namespace npud
