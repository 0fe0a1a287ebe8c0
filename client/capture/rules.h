// Adds, cancels and lists standing rules on every host.
#pragma once

#include "client/connect/fleet.h"

namespace npud {

struct RuleOutcome {
  v1::Rule rule;  // As all its hosts describe it. It has no id if none does.
  std::vector<HostError> errors;
};

RuleOutcome AddRule(Fleet& fleet, v1::Rule rule);
RuleOutcome CancelRule(Fleet& fleet, const std::string& id);
// Each rule of any host once.
std::vector<v1::Rule> MergeLists(const std::vector<HostReply<v1::RuleList>>& lists);

}  // namespace npud
