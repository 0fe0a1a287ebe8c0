// What makes a rule valid, and what it means. Daemon and client share these definitions.
#pragma once

#include "common/api/status.h"
#include "npud/v1/npud.pb.h"

namespace npud {

// Checks `rule` and fills in its defaults. INVALID_ARGUMENT names the flag and the remedy.
absl::Status Normalize(v1::Rule& rule);

// So many of a rule's first hosts keep the list of all, and may number its captures. The other
// hosts keep only these, so that a cluster's lists grow in line with its size.
inline constexpr int kRuleLeaders = 32;

// Of all its hosts, whether or not it lists them. At least 1.
int HostCountOf(const v1::Rule& rule);
// Leaves only the leaders in its list of hosts.
void KeepOnlyLeaders(v1::Rule& rule);

bool IsActive(const v1::Rule& rule);
// Whether two normalized rules ask for the same.
bool IsSameRule(v1::Rule a, v1::Rule b);
std::string RuleCaptureId(const std::string& rule_id, int64_t number);
// "when 1.5 times slower", or "every 6h".
std::string DescribeTrigger(const v1::Rule& rule);
std::string DescribePeriod(double seconds);

inline constexpr double kDefaultCooldownSeconds = 600;
// Begins a rule's error while its latest change is in effect, but not on disk.
inline constexpr char kUnsavedRule[] = "a restart of npud may undo the rule's latest change: ";
inline bool IsUnsaved(const v1::Rule& rule) {
  return rule.progress().error().starts_with(kUnsavedRule);
}

}  // namespace npud
