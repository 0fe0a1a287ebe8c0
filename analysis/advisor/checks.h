// The advisor's checks. Each looks at one rank; those across ranks are in advisor.cc.
#pragma once

#include "analysis/analyses/steps.h"

namespace npud::analysis {

struct Advice {
  double stake_us = 0;  // The time that fixing it could save at most; 0 if that cannot be told.
  std::string evidence;
  double least_us = 0;  // It is no finding if less is left once the rank's slack is taken off.
  const char* remedy = nullptr;  // If the check's own does not fit this evidence.
};

// `profile` has the spans, and `rank` the facts and the steps.
struct Subject {
  const Profile& profile;
  const RankSteps& rank;
  const Intervals& free;  // When its device waited, within the steps.
};

struct Check {
  const char* id;
  const char* topic;  // computation, schedule or communication.
  const char* title;
  const char* remedy;
  std::optional<Advice> (*run)(const Subject&);
};

std::vector<Check> HostChecks();
std::vector<Check> DeviceChecks();
std::vector<Check> KernelChecks();

}  // namespace npud::analysis
