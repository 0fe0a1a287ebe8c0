// Lets `why` judge a job on thousands of hosts. Each daemon reduces its ranks' records to
// summaries. The client then reads the full records of a few hosts: those that stand out, and a
// sample.
#pragma once

#include <set>

#include "analysis/why/run.h"

namespace npud::why {

inline constexpr size_t kMaxHostsReadInFull = 16;

// Replaces each record of one host with its summary. `last_s` is as in Options.
void ReduceToSummaries(v1::RecordList& list, double last_s);

// Of one run's records: the hosts whose full records are needed.
std::set<std::string> ChooseHosts(const std::vector<const v1::Record*>& records);

// Adds the ranks that were not read, and whose summaries are like those of the finding's ranks.
void AddSimilarRanks(const Run& run, Finding& finding);

}  // namespace npud::why
