// What a capture should have, and no host has reported.
#pragma once

#include "client/connect/fleet.h"
#include "common/api/roster.h"

namespace npud {

struct Gaps {
  struct Host {
    std::string name;
    std::string reason;
  };

  // It has those that only a world size promises too, which need not have been asked for.
  RanksByJob ranks;
  std::vector<Host> hosts;
  // The rest is of what was asked for.
  bool any = false;
  int64_t rank_count = 0;  // As far as it is known.
  Row lines;               // They name it, with the causes.
};

// `whole` is what `replies` add up to, and gets a warning for each gap. Hosts in `errors` are
// reported elsewhere, so they get a line only for their ranks.
Gaps FindGaps(const CaptureReplies& replies, const std::vector<HostError>& errors,
              v1::Capture& whole);

// "ranks 2-3", with the jobs if there are several.
std::string NameRanks(const RanksByJob& ranks);
// An object with the keys "missing_ranks" and "missing_hosts".
Json GapsAsJson(const Gaps& gaps);

}  // namespace npud
