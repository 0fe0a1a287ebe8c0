// One capture as all its hosts describe it.
#pragma once

#include "client/connect/fleet.h"

namespace npud {

struct Outcome {
  v1::Capture capture;  // With the ranks of every host, in order of job and rank.
  std::vector<HostError> errors;
  size_t host_count = 0;
  bool incomplete = false;  // Ranks that were asked for are missing; a warning names them.
  // By job: the ranks that its world size promises, and no host has reported.
  std::map<std::string, std::vector<int64_t>> missing_ranks;

  // Its daemon says that it cannot tell how the rank ended, as against a daemon that was lost.
  bool IsUnknowable(const v1::RankResult& rank) const {
    return rank.unconfirmed() && (rank.indirect() || errors.empty());
  }
};

// `selector` is the request's, or null if it is not known. A host where nothing matches is an
// error only if every process was asked for, or if nothing matches anywhere.
Outcome Merge(const std::string& id, const CaptureReplies& replies, const v1::Selector* selector);

// Each capture of any host once, oldest first.
std::vector<v1::Capture> MergeLists(const std::vector<HostReply<v1::CaptureList>>& lists);

Row TracePaths(const v1::Capture& capture);

enum class Goal { kArmed, kDone, kStopped };

bool MeetsGoal(const v1::RankResult& rank, const v1::TraceOptions& options, Goal goal);
// Whether every host has answered, and every rank that was asked for meets the goal.
bool MeetsGoal(const Outcome& outcome, Goal goal);

// `id` as given, or else the newest capture on any of the daemons. Empty leaves it to the daemon.
std::string ResolveId(Fleet& fleet, const std::string& id);

}  // namespace npud
