#include "common/api/roster.h"

#include <algorithm>
#include <set>

#include "common/api/peers.h"
#include "common/api/status.h"

namespace npud {
namespace {

constexpr int kMaxRosterHosts = 32;
constexpr size_t kMaxRosterBytes = 32 << 10;
constexpr size_t kMaxRosterErrorBytes = 300;
constexpr size_t kFieldHeaderBytes = 4;  // At most, for a tag and a length within the limit.

}  // namespace

bool Narrows(const v1::Selector& selector) {
  return !selector.pids().empty() || !selector.rank_list().empty() || !selector.job().empty() ||
         selector.job_id() != 0 || !selector.pod_uids().empty() || !selector.role().empty();
}

void NoteAskedRanks(const v1::Selector& selector, v1::Capture& capture) {
  capture.clear_rank_list();
  capture.clear_all_ranks();
  if (selector.has_process_limit()) return;
  if (const auto& ranks = selector.rank_list(); !ranks.empty()) {
    capture.set_rank_list(FormatRanges({ranks.begin(), ranks.end()}));
  } else if (selector.pids().empty() && selector.role().empty()) {
    capture.set_all_ranks(true);
  }
}

RanksByJob PromisedRanks(const v1::Capture& capture) {
  // The size of each world, and the ranks seen in it.
  std::map<std::tuple<std::string, std::string>, std::pair<int64_t, std::set<int64_t>>> jobs;
  for (const v1::RankResult& rank : capture.ranks()) {
    auto& [size, seen] = jobs[WorldOf(rank)];
    size = std::clamp<int64_t>(rank.world_size(), size, kMaxListItems);
    seen.insert(rank.rank());
  }
  RanksByJob promised;
  for (const auto& [world, known] : jobs) {
    for (int64_t rank = 0; rank < known.first; ++rank) {
      if (!known.second.contains(rank)) promised[std::get<0>(world)].push_back(rank);
    }
  }
  return promised;
}

void AddToRoster(int place, const std::string& name, const absl::StatusOr<v1::Capture>& answer,
                 v1::Roster& whole) {
  v1::Roster::Host& host = *whole.add_hosts();
  whole.set_host_count(whole.hosts_size());
  host.set_place(place);
  host.set_name(name);
  if (!answer.ok()) {
    return host.set_error(ValidUtf8(ErrorText(answer.status()).substr(0, kMaxRosterErrorBytes)));
  }
  v1::Roster::Job* job = nullptr;
  for (const v1::RankResult& rank : answer->ranks()) {
    if (!rank.has_job()) continue;  // A pid of --pids that is not on this host.
    if (job == nullptr || job->job() != rank.job()) (job = host.add_jobs())->set_job(rank.job());
    job->add_ranks(rank.rank());
    job->add_pids(rank.pid());
    whole.set_rank_count(whole.rank_count() + 1);
  }
}

v1::Roster ShareOf(const v1::Roster& whole, int place) {
  v1::Roster share = WithoutHosts(whole);
  share.set_own_place(place);
  if (whole.has_hosts_digest()) share.set_hosts_digest(whole.hosts_digest());
  const auto& hosts = whole.hosts();
  const auto next = std::partition_point(hosts.begin(), hosts.end(),
                                         [&](const auto& host) { return host.place() <= place; });
  size_t bytes = share.ByteSizeLong();
  for (int i = 0; i < hosts.size() && share.hosts_size() < kMaxRosterHosts; ++i) {
    const v1::Roster::Host& host = hosts[static_cast<int>(next - hosts.begin() + i) % hosts.size()];
    if (host.place() == place) continue;
    bytes += host.ByteSizeLong() + kFieldHeaderBytes;
    if (bytes > kMaxRosterBytes) break;
    *share.add_hosts() = host;
  }
  return share;
}

v1::Roster WithoutHosts(const v1::Roster& roster) {
  v1::Roster counts;
  if (roster.has_own_place()) counts.set_own_place(roster.own_place());
  if (roster.has_host_count()) counts.set_host_count(roster.host_count());
  if (roster.has_rank_count()) counts.set_rank_count(roster.rank_count());
  return counts;
}

absl::Status CheckRoster(const v1::Roster& roster) {
  if (roster.hosts_size() <= kMaxRosterHosts && roster.ByteSizeLong() <= kMaxRosterBytes) {
    return absl::OkStatus();
  }
  return Invalid("a roster takes at most 32 hosts and 32 KB; give each host those that follow it");
}

}  // namespace npud
