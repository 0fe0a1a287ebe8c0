#include "common/api/capture_state.h"

#include <absl/strings/ascii.h>

#include <algorithm>

namespace npud {
namespace {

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

bool IsFinal(v1::State state) { return state >= v1::DONE; }

bool IsOver(const v1::RankResult& rank) { return IsFinal(rank.state()) || rank.unconfirmed(); }

v1::State OverallState(const v1::Capture& capture) {
  if (capture.ranks().empty()) return v1::REFUSED;
  const auto [least, most] =
      std::minmax_element(capture.ranks().begin(), capture.ranks().end(),
                          [](const auto& a, const auto& b) { return a.state() < b.state(); });
  if (!IsFinal(least->state())) return least->state();
  if (least->state() == most->state() && capture.unreported_ranks() == 0) return least->state();
  return least->state() <= v1::PARTIAL ? v1::PARTIAL : v1::FAILED;
}

bool HasStopped(const v1::Capture& capture) {
  return AllRanks(capture, [](const auto& rank) {
    return rank.state() >= v1::FINISHING || rank.stuck() || IsOver(rank);
  });
}

bool IsSettled(const v1::Capture& capture) {
  return AllRanks(capture, [&](const auto& rank) {
    return IsOver(rank) || rank.stuck() || (rank.parsing() && capture.options().async_mode());
  });
}

}  // namespace npud
