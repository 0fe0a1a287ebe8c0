// One capture as all its hosts describe it.
#pragma once

#include "client/capture/gaps.h"

namespace npud {

struct Outcome {
  v1::Capture capture;  // With the ranks of every host, in order of job and rank.
  std::vector<HostError> errors;
  size_t host_count = 0;
  Gaps gaps;
  std::vector<size_t> foreign;  // The replies that are of another request with the same id.

  // Its daemon says that it cannot tell how the rank ended, as against a daemon that was lost.
  bool IsUnknowable(const v1::RankResult& rank) const {
    return rank.unconfirmed() && (rank.indirect() || errors.empty());
  }
};

// `selector` is the request's, or null if it is not known. A host where nothing matches is an
// error only if `selector` asks for every process, or if nothing matches anywhere.
Outcome Merge(const std::string& id, const CaptureReplies& replies, const v1::Selector* selector);

// The replies that Merge would use: one for each daemon, and none that is of another request.
std::vector<const v1::Capture*> PartsOf(const CaptureReplies& replies);

// Each capture of any host once, oldest first.
std::vector<Outcome> MergeLists(const std::vector<HostReply<v1::CaptureList>>& lists);

Row TracePaths(const v1::Capture& capture);

enum class Goal { kArmed, kDone, kStopped };

bool MeetsGoal(const v1::RankResult& rank, const v1::TraceOptions& options, Goal goal);
// Whether every host has answered, and every rank that was asked for meets the goal.
bool MeetsGoal(const Outcome& outcome, Goal goal);

// `id` as given, or else the newest capture on any of the daemons. Empty leaves it to the daemon.
std::string ResolveId(Fleet& fleet, const std::string& id);

}  // namespace npud
