// What 'npuctl top' shows.
#pragma once

#include "client/shell/output.h"
#include "npud/v1/npud.pb.h"

namespace npud {

// What the ranks' records add to a job's step times.
struct JobFacts {
  std::optional<int64_t> waited_for;
  std::vector<int64_t> died;
};
using FactsByJob = std::map<std::string, JobFacts>;

// Stalled ranks first, then slow ones, then by job and rank.
void SortWorstFirst(std::vector<v1::Process>& processes);

Json TopAsJson(const std::vector<v1::Process>& processes, const FactsByJob& facts);

// Printable lines that fit the screen: columns give way when it is narrow, and rows when it is
// short. `notes` go under the table.
Row RenderTop(const std::vector<v1::Process>& processes, const FactsByJob& facts, Row notes,
              size_t width, size_t height);

}  // namespace npud
