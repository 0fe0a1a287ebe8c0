// What a capture should have: its hosts, and its ranks.
#pragma once

#include <absl/status/statusor.h>

#include <map>
#include <string>
#include <vector>

#include "npud/v1/npud.pb.h"

namespace npud {

using RanksByJob = std::map<std::string, std::vector<int64_t>>;

// Whether a host may rightly have none of the processes.
bool Narrows(const v1::Selector& selector);
// Sets the capture's all_ranks and rank_list.
void NoteAskedRanks(const v1::Selector& selector, v1::Capture& capture);
// The ranks that the jobs' world sizes promise, and `capture` does not have.
RanksByJob PromisedRanks(const v1::Capture& capture);

// Adds a host to the roster of all hosts, with the ranks of its answer or with its error.
void AddToRoster(int place, const std::string& name, const absl::StatusOr<v1::Capture>& answer,
                 v1::Roster& whole);
// What the host at `place` keeps of it. A share, so that a cluster's records grow in line with its
// size, and large enough to name the hosts of a lost rack.
v1::Roster ShareOf(const v1::Roster& whole, int place);
// Its place and counts.
v1::Roster WithoutHosts(const v1::Roster& roster);
absl::Status CheckRoster(const v1::Roster& roster);

}  // namespace npud
