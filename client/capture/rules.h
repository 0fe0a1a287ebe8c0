// Standing rules, as a command adds, lists and cancels them on all of its hosts.
#pragma once

#include "client/connect/fleet.h"

namespace npud {

// The flags that make nputrace leave a rule.
std::vector<Flag> RuleFlags();
bool AsksForRule(const Arguments& arguments);

ExitCode AddRule(const Arguments& arguments);
ExitCode ListRules(const Arguments& arguments);
// Nothing if no host knows a rule of that id.
std::optional<ExitCode> CancelRule(const Arguments& arguments, Fleet& fleet, const std::string& id);

}  // namespace npud
