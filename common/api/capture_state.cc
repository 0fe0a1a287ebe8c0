#include "common/api/capture_state.h"

#include <absl/strings/ascii.h>

#include <algorithm>
#include <filesystem>
#include <utility>

namespace npud {
namespace {

struct Traits {
  int progress = 0;  // The greater, the further along.
  bool is_waiting = false;
  bool is_final = false;
  bool has_data = false;
};

// Each state is placed here and nowhere else, so the compiler asks about a new one.
Traits TraitsOf(v1::State state) {
  switch (state) {
    case v1::PENDING:
      return {.progress = 0, .is_waiting = true};
    case v1::ARMED:
      return {.progress = 1, .is_waiting = true};
    case v1::RUNNING:
      return {.progress = 2};
    case v1::FINISHING:
      return {.progress = 3};
    case v1::DONE:
    case v1::PARTIAL:
      return {.progress = 4, .is_final = true, .has_data = true};
    case v1::FAILED:
    case v1::REFUSED:
    case v1::CANCELLED:
      break;
  }
  return {.progress = 5, .is_final = true};
}

template <typename Predicate>
bool AllRanks(const v1::Capture& capture, Predicate predicate) {
  return std::all_of(capture.ranks().begin(), capture.ranks().end(), predicate);
}

}  // namespace

std::string StateName(v1::State state) { return absl::AsciiStrToLower(v1::State_Name(state)); }

std::optional<v1::State> ParseState(const std::string& name) {
  v1::State state{};
  if (!v1::State_Parse(absl::AsciiStrToUpper(name), &state)) return std::nullopt;
  return state;
}

bool IsFinal(v1::State state) { return TraitsOf(state).is_final; }
bool IsWaiting(v1::State state) { return TraitsOf(state).is_waiting; }
bool IsPastRecording(v1::State state) { return !IsWaiting(state) && state != v1::RUNNING; }
bool EndedWithoutData(v1::State state) { return IsFinal(state) && !TraitsOf(state).has_data; }

bool IsOver(const v1::RankResult& rank) { return IsFinal(rank.state()) || rank.unconfirmed(); }

absl::Status CheckNotReplaced(const v1::RankResult& rank) {
  std::error_code error;
  const auto size = std::filesystem::file_size(rank.path(), error);
  if (error || !rank.has_size_bytes() || std::cmp_equal(size, rank.size_bytes()))
    return absl::OkStatus();
  return absl::FailedPreconditionError(
      rank.path() +
      " has changed since the capture wrote it, perhaps through a later capture with the same file "
      "name; use that file by its path");
}

v1::State OverallState(const v1::Capture& capture) {
  if (capture.ranks().empty()) return v1::REFUSED;
  const auto is_behind = [](const auto& a, const auto& b) {
    return TraitsOf(a.state()).progress < TraitsOf(b.state()).progress;
  };
  const v1::State least =
      std::min_element(capture.ranks().begin(), capture.ranks().end(), is_behind)->state();
  const bool is_shared = AllRanks(capture, [&](const auto& rank) { return rank.state() == least; });
  if (!IsFinal(least) || (is_shared && capture.unreported_ranks() == 0)) return least;
  return EndedWithoutData(least) ? v1::FAILED : v1::PARTIAL;
}

bool HasStopped(const v1::Capture& capture) {
  return AllRanks(capture, [](const auto& rank) {
    return IsPastRecording(rank.state()) || rank.stuck() || IsOver(rank);
  });
}

bool IsSettled(const v1::Capture& capture) {
  return AllRanks(capture, [&](const auto& rank) {
    return IsOver(rank) || rank.stuck() || (rank.parsing() && capture.options().async_mode());
  });
}

}  // namespace npud
