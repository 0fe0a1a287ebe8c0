// Which rank, node or link holds the job up.
#pragma once

#include "analysis/analyses/communication.h"

namespace npud::analysis {

struct SlowRank {
  int64_t rank = 0;
  double us = 0;     // In its median step.
  double share = 0;  // Of that step.
  std::string evidence;
};

// A step in which other ranks waited.
struct SlowStep {
  int32_t step = kNoStep;
  int64_t rank = 0;    // The latest.
  double lost_us = 0;  // The step would have been this much shorter with no late rank.
  why::Cause cause = why::Cause::kUnknown;
  std::string phrase;  // Where that rank spent its extra time, as in FreeCause. Empty if unknown.
};

// Slow steps that no always slow rank explains, and that cost much together.
struct Stragglers {
  std::vector<int64_t> ranks;  // Empty if the late rank changes from step to step.
  why::Cause cause = why::Cause::kUnknown;
  double lost_us = 0;
  double share = 0;  // Of the time.
  std::string evidence;
};

struct HeavyStage {
  std::vector<int64_t> ranks;
  double lost_us = 0;  // In each step, against equal stages.
  double share = 0;
  std::string evidence;
};

struct Verdict {
  std::vector<SlowStep> slow_steps;  // In order.
  std::vector<Stragglers> stragglers;
  std::optional<HeavyStage> heavy_stage;
  // By rank: how much longer it waited than the peer that waited least. Being quicker by less than
  // that gains nothing.
  std::map<int64_t, double> slack_us;
  std::vector<SlowRank> ranks;  // The worst first, as are the links.
  // If nothing else is slow: those that have less to do than their peers, and wait for them.
  std::vector<SlowRank> early_ranks;
  // A rank that ends the last step long after its peers. The traces end before any wait for it.
  std::optional<SlowStep> late_end;
  std::vector<int64_t> missing_ranks;  // The job has them, and the input does not.
  std::vector<std::string> nodes;
  std::vector<Link> links;
  size_t compared = 0;       // Ranks that had a peer to be compared with.
  size_t communicating = 0;  // Of those, the ones whose traces have any communication.
};

// A rank is slow if, in most steps, it spends longer on its own work than its stage's other ranks
// do, and they wait that much longer in communication. One without the other is only a late start
// of the capture, or a rank that nobody waits for.
Verdict Judge(const std::vector<RankSteps>& ranks, const Communication& joined);

// The time that it lost against links like it.
double LostMs(const Link& link);
std::string DescribeLink(const Link& link);

}  // namespace npud::analysis
