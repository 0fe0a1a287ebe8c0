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
    const auto& [time, key, awaited] = deadline;
    Capture& capture = captures_.at(key);
    capture.deadlines.erase(deadline);
    for (Rank& rank : capture.ranks) ExpireRank(capture, rank, awaited);
  }
}

void Coordinator::AddDeadline(Capture& capture, Awaited awaited, Time::duration from_now) {
  const Deadline deadline(host_.Now() + from_now, capture.key, awaited);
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
  result.clear_unconfirmed();
}

void Coordinator::OnDeparture(Capture& capture, Rank& rank, Departure departure) {
  if (departure == Departure::kRunsOn && !rank.result.parsing()) {
    rank.return_due = host_.Now() + kReconnectTimeout;
    return AddDeadline(capture, Awaited::kReconnection, kReconnectTimeout);
  }
  const bool had_begun = !IsWaiting(rank.result.state());
  if (departure == Departure::kDied) {
    EndWithoutReport(rank, had_begun
                               ? "the process died during the capture, before its trace was written"
                               : "the process died before the capture began");
  } else {
    EndWithoutReport(rank,
                     absl::StrCat("the process died or closed its connection to npud ",
                                  had_begun ? "during the capture" : "before the capture began",
                                  "; npud cannot tell which happened, because its pid namespace or "
                                  "/proc does not show the process"));
  }
}

void Coordinator::EndWithoutReport(Rank& rank, const std::string& error, bool unconfirmed) {
  v1::RankResult& result = rank.result;
  if (IsOver(result) || (result.parsing() && rank.parser_attached)) return;
  rank.presumed_dead = true;
  if (!result.parsing()) {
    End(result, v1::FAILED, error);
    if (!unconfirmed) result.clear_steps_captured();  // They were lost with the process.
  } else if (unconfirmed) {
    End(result, v1::PARTIAL,
        "npud restarted while the capture was being parsed; the raw data is kept");
  } else {
    End(result, v1::PARTIAL, "the parser ended without a result; the raw data is kept");
  }
  if (unconfirmed) result.set_unconfirmed(true);
}

void Coordinator::EndAbsentRank(Rank& rank, Awaited awaited) const {
  constexpr char kLook[] = "; any trace that it wrote is in the output folder";
  if (awaited == Awaited::kReturnAfterRestart) {
    return EndWithoutReport(
        rank,
        absl::StrCat("npud restarted during the capture, and the process has not reported since",
                     kLook),
        /*unconfirmed=*/true);
  }
  const bool had_begun = !IsWaiting(rank.result.state());
  EndWithoutReport(
      rank,
      absl::StrCat(host_.FindProcess(rank.result.pid())
                       ? "the process is still running, but has closed its connection to npud, "
                         "which happens when it closes all its descriptors or calls exec"
                       : "the process closed its connection to npud, and then exited",
                   had_begun ? kLook : "; the capture had not begun"),
      /*unconfirmed=*/had_begun);
}

void Coordinator::ExpireRank(const Capture& capture, Rank& rank, Awaited awaited) {
  const Process* process = processes_.Find(rank.process);
  if (IsOver(rank.result)) return;
  if (awaited == Awaited::kReturnAfterRestart || awaited == Awaited::kReconnection) {
    // Only a rank that has been connected to this daemon has a time to return by.
    const bool has_left = rank.return_due != Time();
    if (process != nullptr || has_left != (awaited == Awaited::kReconnection) ||
        host_.Now() < rank.return_due) {
      return;
    }
    EndAbsentRank(rank, awaited);
    return on_change_(capture.key);
  }
  if (process == nullptr) return;
  if (awaited == Awaited::kAnswer) {
    if (!rank.awaited_round || host_.Now() < rank.answer_due) return;
    rank.awaited_round.reset();
    if (!IsWaiting(rank.result.state())) return on_change_(capture.key);
    End(rank.result, v1::FAILED,
        absl::StrCat("the process did not answer within ", kAnswerTimeout.count(),
                     " s; check whether it is stopped"));
  } else if (!IsPastRecording(rank.result.state())) {
    rank.result.set_error(rank.result.state() == v1::RUNNING
                              ? "the process does not answer, and its profiler is still on"
                              : "the process does not answer; check whether it is stopped");
    rank.result.set_state(v1::FINISHING);
    rank.result.set_stuck(true);
  } else {
    return;
  }
  // When it wakes, it must not capture what its user was told had ended.
  process->link->Cancel(capture.name_in_jobs);
  on_change_(capture.key);
}

}  // namespace npud
