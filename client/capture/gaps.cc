#include "client/capture/gaps.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <set>

#include "client/connect/hosts.h"

namespace npud {
namespace {

using RosterHost = v1::Roster::Host;
using Reply = HostReply<v1::Capture>;

// The hosts' shares of the roster, put together.
struct WholeRoster {
  std::map<int, const RosterHost*> hosts;  // By place.
  int64_t host_count = 0;
  int64_t rank_count = 0;
};

WholeRoster JoinShares(const CaptureReplies& replies) {
  WholeRoster whole;
  for (const auto& [name, reply] : replies) {
    // A rule's capture has no place until its hosts have answered.
    if (!reply.ok() || !reply->roster().has_own_place()) continue;
    const v1::Roster& share = reply->roster();
    // Counts alone are those that a rank was armed with, and may have been corrected since.
    if (share.hosts().empty() && !whole.hosts.empty()) continue;
    whole.host_count = share.host_count();
    whole.rank_count = share.rank_count();
    for (const RosterHost& host : share.hosts()) whole.hosts.emplace(host.place(), &host);
  }
  return whole;
}

// An older daemon does not know its place, and nor does one that an older shim has reminded.
const RosterHost* HostOf(const Reply& part, const WholeRoster& roster, const std::set<int>& taken) {
  const RosterHost* same_process = nullptr;
  const auto& ranks = part.reply->ranks();
  for (const auto& [place, host] : roster.hosts) {
    if (taken.contains(place)) continue;
    if (host->name() == part.host) return host;
    for (const v1::Roster::Job& job : host->jobs()) {
      const auto is_listed = [&](const v1::RankResult& rank) {
        return rank.job() == job.job() && std::ranges::count(job.pids(), rank.pid()) > 0;
      };
      if (std::ranges::any_of(ranks, is_listed)) same_process = host;
    }
  }
  return same_process;
}

std::map<int, const v1::Capture*> PartsByPlace(const CaptureReplies& replies,
                                               const WholeRoster& roster) {
  std::map<int, const v1::Capture*> parts;
  std::set<int> taken;
  for (const bool knows_place : {true, false}) {
    for (const Reply& part : replies) {
      if (!part.reply.ok() || part.reply->roster().has_own_place() != knows_place) continue;
      const RosterHost* host = knows_place ? nullptr : HostOf(part, roster, taken);
      if (!knows_place && host == nullptr && !roster.hosts.empty()) continue;
      const int unknown_place = -1 - static_cast<int>(parts.size());
      const int place = knows_place       ? part.reply->roster().own_place()
                        : host != nullptr ? host->place()
                                          : unknown_place;
      parts.emplace(place, &*part.reply);
      taken.insert(place);
    }
  }
  return parts;
}

// The replies by the names that a roster may have for their hosts.
class RepliesByName {
 public:
  explicit RepliesByName(const CaptureReplies& replies) {
    for (const Reply& each : replies) replies_.emplace(each.host, &each);
  }

  // A rule names its hosts with their ports, which a client leaves out where --port gives them.
  const Reply* Find(const std::string& name) const {
    if (replies_.contains(name)) return replies_.at(name);
    const auto found = replies_.find(name.substr(0, name.rfind(':')));
    return found != replies_.end() && !found->second->reply.ok() ? found->second : nullptr;
  }

 private:
  std::map<std::string, const Reply*> replies_;
};

std::string WhyAbsent(const RosterHost& host, const RepliesByName& replies) {
  if (host.has_error()) return "it could not be armed there (" + host.error() + ")";
  const Reply* asked = replies.Find(host.name());
  if (asked == nullptr) {
    return "no host was contacted under that name; give all the capture's hosts with --hostname";
  }
  if (asked->reply.ok() || absl::IsNotFound(asked->reply.status())) {
    return "npud there has no record of it; without --state-dir, a restart forgets captures";
  }
  return "npud there did not answer";
}

void AddGap(const std::string& line, int64_t ranks, Gaps& gaps) {
  gaps.any = true;
  gaps.rank_count += ranks;
  if (!line.empty()) gaps.lines.push_back(line);
}

// Returns how many of the ranks that it names are of hosts that have restarted.
int64_t FindAbsentHosts(const CaptureReplies& replies, const std::vector<HostError>& errors,
                        int64_t ranks_reported, Gaps& gaps) {
  const WholeRoster roster = JoinShares(replies);
  if (roster.host_count == 0) return 0;
  const auto parts = PartsByPlace(replies, roster);
  std::map<std::string, std::pair<Row, RanksByJob>> absent_by_reason;
  const RepliesByName by_name(replies);
  std::set<std::string> failed;
  for (const HostError& error : errors) failed.insert(error.host);
  int64_t unreported = 0;
  for (const auto& [place, host] : roster.hosts) {
    const v1::Capture* part = parts.contains(place) ? parts.at(place) : nullptr;
    if (part != nullptr && part->unreported_ranks() == 0) continue;
    const std::string reason =
        part != nullptr ? "no report since npud there restarted" : WhyAbsent(*host, by_name);
    if (part == nullptr) gaps.hosts.push_back({host->name(), reason});
    AddGap("", 0, gaps);
    if (host->jobs().empty() && failed.contains(host->name())) continue;
    auto& [names, ranks] = absent_by_reason[reason];
    names.push_back(host->name());
    for (const v1::Roster::Job& job : host->jobs()) {
      for (int i = 0; i < std::min(job.ranks_size(), job.pids_size()); ++i) {
        if (part != nullptr && std::ranges::count(part->ranks(), job.pids(i), &v1::RankResult::pid))
          continue;
        ranks[job.job()].push_back(job.ranks(i));
        gaps.ranks[job.job()].push_back(job.ranks(i));
        ++gaps.rank_count;
        unreported += static_cast<int>(part != nullptr);
      }
    }
  }
  for (const auto& [reason, absent] : absent_by_reason) {
    const auto& [names, ranks] = absent;
    gaps.lines.push_back(absl::StrCat("the capture lacks ", NameRanks(ranks),
                                      ranks.empty() ? "" : " on ", TruncateList(FoldHosts(names)),
                                      ": ", reason));
  }
  const int64_t unnamed = roster.host_count - std::ssize(parts) - std::ssize(gaps.hosts);
  if (unnamed > 0) {
    const int64_t ranks = std::clamp<int64_t>(
        std::max<int64_t>(roster.rank_count, 0) - ranks_reported - gaps.rank_count + unreported, 0,
        kMaxListItems);
    AddGap(absl::StrCat("the capture lacks ", Counted(ranks, "rank"), " on ",
                        Counted(unnamed, gaps.hosts.empty() ? "host" : "more host"),
                        " whose names the hosts that answered do not have"),
           ranks, gaps);
  }
  return unreported;
}

std::vector<int64_t> NotYetNamed(const std::vector<int64_t>& ranks,
                                 const std::vector<int64_t>& named) {
  std::set<int64_t> left(ranks.begin(), ranks.end());
  for (const int64_t rank : named) left.erase(rank);
  return {left.begin(), left.end()};
}

void FindUnlistedRanks(const v1::Capture& whole, Gaps& gaps) {
  const auto listed = ParseRanges(whole.rank_list());
  if (!listed.ok()) return;
  std::vector<int64_t> known;
  for (const v1::RankResult& rank : whole.ranks()) {
    if (rank.indirect() && !rank.has_rank()) return;  // It stands for ranks that it does not name.
    if (rank.has_rank()) known.push_back(rank.rank());
  }
  for (const auto& [job, ranks] : gaps.ranks) known.insert(known.end(), ranks.begin(), ranks.end());
  const std::vector<int64_t> missing = NotYetNamed(*listed, known);
  if (missing.empty()) return;
  AddGap("no host has these ranks of --rank-list: " + FormatRanges(missing), std::ssize(missing),
         gaps);
}

// A user may name some of a job's hosts, and sees the warning. A rule is for the whole job.
Row FindPromisedRanks(const v1::Capture& whole, Gaps& gaps) {
  std::map<std::string, int64_t> world_sizes;
  for (const v1::RankResult& rank : whole.ranks()) {
    world_sizes[rank.job()] = std::max(world_sizes[rank.job()], rank.world_size());
  }
  Row warnings;
  for (const auto& [job, promised] : PromisedRanks(whole)) {
    std::vector<int64_t>& named = gaps.ranks[job];
    const std::vector<int64_t> missing = NotYetNamed(promised, named);
    if (missing.empty()) continue;
    named.insert(named.end(), missing.begin(), missing.end());
    const std::string line =
        absl::StrCat(job, " has ", world_sizes[job],
                     " ranks, and no host reported these: ", TruncateList(FormatRanges(missing)),
                     "; are all of its hosts named, and running npud?");
    whole.has_reason() ? AddGap(line, std::ssize(missing), gaps) : warnings.push_back(line);
  }
  return warnings;
}

}  // namespace

std::string NameRanks(const RanksByJob& ranks) {
  Row parts;
  for (const auto& [job, numbers] : ranks) {
    parts.push_back((numbers.size() == 1 ? "rank " : "ranks ") +
                    TruncateList(FormatRanges(numbers)) + (ranks.size() > 1 ? " of " + job : ""));
  }
  return Join(parts, ", ");
}

Gaps FindGaps(const CaptureReplies& replies, const std::vector<HostError>& errors,
              v1::Capture& whole) {
  Gaps gaps;
  const int64_t unreported =
      whole.unreported_ranks() -
      FindAbsentHosts(replies, errors, whole.ranks_size() + whole.unreported_ranks(), gaps);
  if (unreported > 0) {
    AddGap(Counted(unreported, "rank") + " did not report after npud restarted", unreported, gaps);
  }
  if (whole.has_rank_list()) FindUnlistedRanks(whole, gaps);
  const Row warnings = whole.all_ranks() ? FindPromisedRanks(whole, gaps) : Row();
  for (const std::string& line : gaps.lines) whole.add_warnings(line);
  for (const std::string& line : warnings) whole.add_warnings(line);
  for (auto& [job, ranks] : gaps.ranks) std::ranges::sort(ranks);
  return gaps;
}

Json GapsAsJson(const Gaps& gaps) {
  Json json = {{"missing_ranks", Json::array()}, {"missing_hosts", Json::array()}};
  for (const auto& [job, ranks] : gaps.ranks) {
    json["missing_ranks"].push_back({{"job", job}, {"ranks", ranks}});
  }
  for (const auto& [name, reason] : gaps.hosts) {
    json["missing_hosts"].push_back({{"host", name}, {"reason", reason}});
  }
  return json;
}

}  // namespace npud
