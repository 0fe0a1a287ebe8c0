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

struct Verdict {
  std::vector<SlowRank> ranks;  // The worst first, as are the links.
  std::vector<std::string> nodes;
  std::vector<Link> links;
  size_t compared = 0;  // Ranks that had a peer to be compared with.
};

// A rank is slow if, in most steps, it spends longer on its own work than its stage's other ranks
// do, and they wait that much longer in communication. One without the other is only a late start
// of the capture, or a rank that nobody waits for.
Verdict Judge(const std::vector<RankSteps>& ranks, const Communication& joined);

// The time that it lost against links like it.
double LostMs(const Link& link);
std::string DescribeLink(const Link& link);

}  // namespace npud::analysis
