#include "analysis/why/summaries.h"

#include <absl/strings/str_cat.h>

#include <map>

#include "analysis/why/comparison.h"
#include "analysis/why/deaths.h"
#include "analysis/why/hangs.h"
#include "analysis/why/slowness.h"
#include "common/api/endings.h"
#include "common/api/file_chunks.h"
#include "common/api/peers.h"
#include "common/api/wording.h"
#include "common/base/text.h"

namespace npud::why {
namespace {

using Summary = v1::Record::Summary;
using Records = std::vector<const v1::Record*>;

constexpr double kSlowerStepRatio = 1.25;
constexpr size_t kMaxSummaryExceptionBytes = 80;
// Of the hosts that are read in full. The rest are the busiest, and a sample.
constexpr size_t kMaxHostsForKinds = 8;

// Equal on every host and in every build, and never 0.
uint64_t KindOf(const std::string& description) {
  Sha256 digest;
  digest.Add(description);
  uint64_t kind = 0;
  for (const char byte : digest.Finish().substr(0, sizeof kind))
    kind = kind << 8 | static_cast<unsigned char>(byte);
  return kind | 1;
}

// The usual analysis, of the host's ranks alone. It cannot blame those that only wait for others.
void NoteFindings(const Run& run, const std::vector<const Rank*>& ranks, double last_s,
                  std::map<int64_t, Summary>& summaries) {
  for (const Finding& finding : ExplainSlowness(run, ranks, last_s).findings) {
    if (finding.ranks.empty() && finding.cause == Cause::kUnknown) continue;
    for (const Rank* rank : ranks) {
      Summary& summary = summaries[rank->number()];
      const bool is_named =
          finding.ranks.empty() || std::ranges::count(finding.ranks, rank->number()) > 0;
      if (!is_named || finding.lost_s <= summary.lost_s()) continue;
      summary.set_lost_s(static_cast<float>(finding.lost_s));
      summary.set_slowness(KindOf(absl::StrCat(
          NameOf(finding.cause), finding.where.empty() ? "" : FunctionOf(finding.where[0]))));
    }
  }
}

// These show a host whose ranks are all late together, which looks normal to the host itself.
void NoteOwnTime(const Run& run, const std::vector<const Rank*>& ranks, double last_s,
                 std::map<int64_t, Summary>& summaries) {
  const Cells cells = CommonSteps(ranks, last_s);
  const Cells recent = Filter(cells, &Cell::is_recent);
  if (recent.empty()) return;
  const auto peers = Comparison::WithPeers(run, ranks, StepsOf(recent));
  for (const Excess& rank : peers.ranks()) {
    const double wall = rank.actual[Tally::kWall];
    if (wall > 0 && rank.actual.samples > 0)
      summaries[rank.rank].set_busy_share(static_cast<float>(1 - rank.waited_s / wall));
  }
  Cells sorted = cells;
  std::ranges::sort(sorted, {}, &Cell::mean_s);
  const double limit_s = kSlowerStepRatio * sorted[sorted.size() / 4].mean_s;
  const auto is_slow = [&](const Cell& cell) { return cell.mean_s > limit_s; };
  const StepSet slow = StepsOf(Filter(recent, is_slow));
  const StepSet normal = StepsOf(Filter(cells, std::not_fn(is_slow)));
  if (slow.empty()) return;
  std::vector<Tally> usual;
  for (const Rank* rank : ranks) usual.push_back(rank->Sum(normal));
  const auto past = Comparison::WithPast(run, ranks, slow, usual);
  for (const Excess& rank : past.ranks())
    summaries[rank.rank].set_extra_s(static_cast<float>(rank.own_s));
}

// Keeps what tells runs apart, and how each rank ended.
v1::Record Reduced(const v1::Record& record, Summary summary) {
  v1::Record reduced;
  v1::Process& process = *reduced.mutable_process() = record.process();
  for (const auto clear :
       {&v1::Process::clear_user, &v1::Process::clear_command, &v1::Process::clear_backend,
        &v1::Process::clear_step_source, &v1::Process::clear_capture_id,
        &v1::Process::clear_scheduler_job, &v1::Process::clear_pod_uid}) {
    (process.*clear)();
  }
  if (record.has_error()) reduced.set_error(record.error());
  if (record.has_limitation()) reduced.set_limitation(record.limitation());
  reduced.set_accelerator(record.accelerator());
  reduced.set_age_us(record.age_us());
  if (record.has_ending()) {
    v1::Record::Ending& ending = *reduced.mutable_ending() = record.ending();
    ending.clear_frames();
    if (ending.has_exception())
      ending.set_exception(ValidUtf8(ending.exception().substr(0, kMaxSummaryExceptionBytes)));
  }
  *reduced.mutable_summary() = std::move(summary);
  return reduced;
}

void SummarizeRun(const Records& records, double last_s, v1::RecordList& out) {
  const Run run(records);
  const bool all_ended = std::ranges::all_of(run.ranks, &Rank::has_ended);
  std::map<int64_t, Summary> summaries;
  std::vector<const Rank*> timed;
  for (const Rank& rank : run.ranks) {
    Summary& summary = summaries[rank.number()];
    if (const std::string place = StandstillOf(run, rank); !place.empty())
      summary.set_standstill(KindOf(place));
    if (rank.has_ended()) summary.set_lost_a_peer(EndedForAPeer(run, rank));
    if (!rank.spans().empty() && rank.has_ended() == all_ended) timed.push_back(&rank);
  }
  NoteFindings(run, timed, last_s, summaries);
  NoteOwnTime(run, timed, last_s, summaries);
  for (const Rank& rank : run.ranks)
    *out.add_records() = Reduced(rank.record(), summaries[rank.number()]);
}

// The two ranks with the highest score of each kind. Kind 0 is none. Every kind's first comes
// before any kind's second, in the order of `priority`, which gets its size and its best score.
Records OfEachKind(const Records& records, auto kind_of, auto score_of, auto priority) {
  std::map<uint64_t, Records> by_kind;
  for (const v1::Record* record : records) {
    if (const uint64_t kind = kind_of(*record); kind != 0) by_kind[kind].push_back(record);
  }
  const auto score = [&](const v1::Record* record) { return score_of(*record); };
  std::vector<Records> kinds;
  for (auto& [kind, ranks] : by_kind) {
    std::ranges::stable_sort(ranks, std::greater(), score);
    kinds.push_back(std::move(ranks));
  }
  std::ranges::stable_sort(kinds, std::greater(), [&](const Records& ranks) {
    return priority(ranks.size(), score(ranks[0]));
  });
  Records chosen;
  for (const Records& ranks : kinds) chosen.push_back(ranks[0]);
  for (const Records& ranks : kinds) {
    const auto other = std::ranges::find_if(ranks, [&](const v1::Record* each) {
      return each->process().host() != ranks[0]->process().host();
    });
    if (other != ranks.end()) chosen.push_back(*other);
  }
  return chosen;
}

// The first to end, those that stand still in the rarest places, and the most costly slow ones.
std::array<Records, 3> Suspects(const Records& records) {
  const auto by_score = [](size_t, double score) { return score; };
  const auto by_rarity = [](size_t size, double) { return -static_cast<double>(size); };
  const auto kind_of_ending = [](const v1::Record& record) -> uint64_t {
    if (!record.has_ending()) return 0;
    const std::string text = DescribeEnding(record.ending());
    const size_t hash = std::hash<std::string>()(text.substr(0, text.find(':')));
    return hash << 2 | (record.summary().lost_a_peer() ? 3 : 1);
  };
  return {OfEachKind(
              records, kind_of_ending, [](auto& each) { return each.ending().ago_s(); }, by_score),
          OfEachKind(
              records, [](auto& each) { return each.summary().standstill(); },
              [](auto& each) { return each.process().seconds_since_step(); }, by_rarity),
          OfEachKind(
              records, [](auto& each) { return each.summary().slowness(); },
              [](auto& each) { return each.summary().lost_s(); }, by_score)};
}

}  // namespace

void ReduceToSummaries(v1::RecordList& list, double last_s) {
  std::map<decltype(PeersOf(v1::Process())), Records> parts;
  for (const v1::Record& record : list.records())
    parts[PeersOf(record.process())].push_back(&record);
  v1::RecordList summaries;
  for (const auto& [peers, records] : parts) {
    for (const Records& run : SplitIntoRuns(records)) SummarizeRun(run, last_s, summaries);
  }
  list = std::move(summaries);
}

std::set<std::string> ChooseHosts(const Records& all) {
  Records records = all;
  std::erase_if(records, [](auto* each) { return !each->has_summary() || each->has_error(); });
  std::ranges::sort(records, {}, [](const v1::Record* each) { return each->process().rank(); });
  std::set<std::string> hosts;
  const auto add = [&](const v1::Record* record, size_t most) {
    if (hosts.size() < most) hosts.insert(record->process().host());
  };
  const auto suspects = Suspects(records);
  for (size_t i = 0; i < records.size() && hosts.size() < kMaxHostsForKinds; ++i) {
    for (const Records& some : suspects) {
      if (i < some.size()) add(some[i], kMaxHostsForKinds);
    }
  }
  const auto add_highest = [&](size_t count, auto figure_of) {
    Records sorted = records;
    std::ranges::stable_sort(sorted, std::greater(),
                             [&](auto* each) { return figure_of(each->summary()); });
    const size_t most = hosts.size() + count;
    for (const v1::Record* record : sorted) add(record, most);
  };
  add_highest(2, [](const Summary& each) { return each.extra_s(); });
  add_highest(2, [](const Summary& each) { return each.busy_share(); });
  // If most hosts are slow, this is one that waits for them.
  add_highest(1, [](const Summary& each) { return -each.busy_share(); });
  const size_t sample = kMaxHostsReadInFull - hosts.size();
  for (size_t i = 0; i < sample && !records.empty(); ++i)
    add(records[(2 * i + 1) * records.size() / (2 * sample)], kMaxHostsReadInFull);
  for (const v1::Record* record : records) add(record, kMaxHostsReadInFull);
  return hosts;
}

void AddSimilarRanks(const Run& run, Finding& finding) {
  if (finding.cause == Cause::kRankDied) return;  // Summaries tell exactly which ranks died.
  const auto kind_of = [&](const Rank& rank) {
    const Summary& summary = rank.record().summary();
    return finding.has_stopped_the_job ? summary.standstill() : summary.slowness();
  };
  std::set<uint64_t> kinds;
  std::set<uint64_t> innocent = {0};
  for (const Rank& rank : run.ranks) {
    if (rank.is_summary()) continue;
    (std::ranges::binary_search(finding.ranks, rank.number()) ? kinds : innocent)
        .insert(kind_of(rank));
  }
  std::vector<int64_t>& similar = finding.similar_ranks;
  for (const Rank& rank : run.ranks) {
    if (rank.is_summary() && kinds.contains(kind_of(rank)) && !innocent.contains(kind_of(rank)))
      similar.push_back(rank.number());
  }
  if (similar.empty()) return;
  absl::StrAppend(&finding.summary, " The hosts report the same problem for ",
                  Counted(std::ssize(similar), "more rank"), ": ",
                  TruncateList(FormatRanges(similar)), ".");
}

}  // namespace npud::why
