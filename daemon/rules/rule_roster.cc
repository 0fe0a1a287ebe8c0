#include "daemon/rules/rule_roster.h"

#include <set>

#include "common/base/text.h"
#include "common/net/tcp.h"

namespace npud {

v1::Roster RosterOf(const v1::Rule& rule,
                    const std::vector<absl::StatusOr<daemon::PeerReply>>& answers) {
  v1::Roster roster;
  for (int place = 0; place < rule.hosts_size(); ++place) {
    const v1::Rule::Host& host = rule.hosts(place);
    std::string name = host.node().empty() ? host.address() : host.node();
    if (host.port() != net::kDefaultPort) name = net::JoinHostPort(name, host.port());
    const auto& answer = answers[place];
    if (!answer.ok()) {
      AddToRoster(place, name, answer.status(), roster);
    } else if (answer->has_arming_error()) {
      AddToRoster(place, name, absl::UnknownError(answer->arming_error()), roster);
    } else if (answer->has_capture()) {
      AddToRoster(place, name, answer->capture(), roster);
    }
  }
  return roster;
}

std::string DescribeAbsentRanks(const v1::Capture& whole) {
  std::vector<std::string> parts;
  for (const auto& [job, ranks] : whole.all_ranks() ? PromisedRanks(whole) : RanksByJob()) {
    parts.push_back("ranks " + FormatRanges(ranks) + " of " + job);
  }
  if (const auto listed = ParseRanges(whole.rank_list()); listed.ok()) {
    std::set<int64_t> absent(listed->begin(), listed->end());
    for (const v1::RankResult& rank : whole.ranks()) {
      if (!rank.has_rank()) return "";  // A plugin stands for ranks that it does not name.
      absent.erase(rank.rank());
    }
    if (!absent.empty()) {
      parts.push_back("ranks " + FormatRanges({absent.begin(), absent.end()}) + " of --rank-list");
    }
  }
  return Join(parts, ", ");
}

}  // namespace npud
