// The parts of a job. A `process` is a v1::Process or a v1::RankResult.
#pragma once

#include <absl/strings/match.h>

#include <algorithm>
#include <string>
#include <tuple>

#include "npud/v1/npud.pb.h"

namespace npud {

// Equal for the processes that are numbered together, from rank 0 to their world size.
auto WorldOf(const auto& process) { return std::tuple(process.job(), process.group()); }

// Equal for the processes that do the same work in the same steps, and so can be compared.
auto PeersOf(const auto& process) {
  return std::tuple(process.job(), process.role(), process.group());
}

// The order of PeersOf and then of ranks, without copies.
auto PlaceInOrder(const auto& process) {
  using Text = const std::string&;
  return std::tuple<Text, Text, Text, int64_t>(process.job(), process.role(), process.group(),
                                               process.rank());
}

// What follows "rank 3 of".
std::string PartName(const auto& process) {
  return process.role().empty() ? process.job() : process.role() + " in " + process.job();
}

inline bool HasRole(const v1::Selector& selector, const std::string& role) {
  const auto is_it = [&](const std::string& each) { return absl::EqualsIgnoreCase(each, role); };
  return selector.role().empty() || std::ranges::any_of(selector.role(), is_it);
}

}  // namespace npud
