// What a rule's capture should have, from its hosts' answers to the firing.
#pragma once

#include "common/api/roster.h"
#include "npud/daemon.pb.h"

namespace npud {

// `answers` has one for each host of the rule. A host that has none of the ranks is left out.
v1::Roster RosterOf(const v1::Rule& rule,
                    const std::vector<absl::StatusOr<daemon::PeerReply>>& answers);

// The ranks that were asked for or promised, and that `whole` lacks. Empty if there are none.
std::string DescribeAbsentRanks(const v1::Capture& whole);

}  // namespace npud
