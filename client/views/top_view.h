// What 'npuctl top' shows.
#pragma once

#include "client/shell/output.h"
#include "npud/v1/npud.pb.h"

namespace npud {

// What the ranks' records add to the step times of a job, or of a part of one.
struct JobFacts {
  std::optional<int64_t> waited_for;
  std::vector<int64_t> died;
};
// By PeersOf.
using Peers = std::tuple<std::string, std::string, std::string>;
using FactsByJob = std::map<Peers, JobFacts>;

// Stalled ranks first, then slow ones, then by job and rank.
void SortWorstFirst(std::vector<v1::Process>& processes);

// These two show only the processes that have one of the selector's `roles`, if it has any.
Json TopAsJson(std::vector<v1::Process> processes, const FactsByJob& facts,
               const v1::Selector& roles = {});

// Printable lines that fit the screen: columns give way when it is narrow, and rows when it is
// short. `notes` go under the table.
Row RenderTop(std::vector<v1::Process> processes, const FactsByJob& facts, Row notes, size_t width,
              size_t height, const v1::Selector& roles = {});

}  // namespace npud
