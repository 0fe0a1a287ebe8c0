// Joins the ranks' communication files, in the forms that msprof-analyze writes.
#pragma once

#include <set>

#include "analysis/analyses/steps.h"

namespace npud::analysis {

using RankSet = std::set<int64_t>;
size_t SharedCount(const RankSet& a, const RankSet& b);

struct Group {
  std::string type;  // collective or p2p.
  std::string hash;
  RankSet seen;     // The ranks whose files mention it.
  RankSet members;  // By the metadata, where there is any.
  std::string id;
  std::string name;
};

struct Communication {
  std::vector<Group> groups;
  std::vector<RankSet> stages;   // Of a pipeline; empty if none is known.
  Json times = Json::object();   // Ranks, step, operation, rank.
  Json matrix = Json::object();  // Ranks, step, operation, link.
  std::vector<Link> links;       // Over all steps and groups, without a rank's link to itself.
};

Communication JoinCommunication(const std::vector<RankSteps>& ranks);

// Calls `use` with the step, the type, "operation@group" and the record, but not for totals.
void ForEachOperation(const Json& file,
                      const std::function<void(const std::string&, const std::string&,
                                               const std::string&, const Json&)>& use);

// What an operation's record says that it moved by that transport.
Link TrafficOf(const Json& record, const std::string& transport);
// As Python prints a tuple: "(0, 1)", "(2,)".
std::string TupleText(const RankSet& ranks);

struct ParallelIndexes {
  int64_t data = 0;
  int64_t pipeline = 0;
  int64_t tensor = 0;
};
// By Megatron's order, if the metadata has its sizes.
std::optional<ParallelIndexes> ParallelIndexesOf(const RankFacts& rank);

}  // namespace npud::analysis
