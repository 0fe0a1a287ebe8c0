#include "analysis/why/deaths.h"

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include <csignal>

#include "analysis/why/causes.h"
#include "common/api/endings.h"
#include "common/api/wording.h"
#include "common/base/text.h"

namespace npud::why {
namespace {

// Hosts answer at slightly different moments, so ends that are this close have no known order.
constexpr double kSameMomentSeconds = 1;
constexpr size_t kMaxDescribedGroups = 4;

double EndedAgo(const Rank* rank) { return rank->record().ending().ago_s(); }

std::vector<const Rank*> EndedRanks(const Run& run) {
  std::vector<const Rank*> ended;
  for (const Rank& rank : run.ranks) {
    if (rank.has_ended()) ended.push_back(&rank);
  }
  std::ranges::stable_sort(ended, std::greater(), EndedAgo);
  return ended;
}

// Without an exception's text, which often has a rank's own address in it.
std::string KindOfEnding(const Rank* rank) {
  const std::string text = DescribeEnding(rank->record().ending());
  return text.substr(0, text.find(':'));
}

// vLLM's scheduler raises in its executor when a worker has failed, died or not answered.
bool HasLostAWorker(const v1::Record::Ending& ending) {
  return absl::StrContains(ending.exception(), "Executor failed") ||
         (!ending.frames().empty() && (absl::StrContains(ending.frames(0), "/vllm/v1/executor/") ||
                                       absl::StrContains(ending.frames(0), "/shm_broadcast.py")));
}

const char* RemedyForEnding(const v1::Record::Ending& ending, bool has_peers) {
  if (HasLostAWorker(ending))
    return "A worker has failed or did not answer. Ask all of the job's hosts, and read its log.";
  if (ending.has_exception())
    return "Fix that error, and then restart the job. The rank's log has the full traceback.";
  if (ending.signal() == SIGKILL ||
      (!ending.has_signal() && !ending.has_exit_code() && !ending.orderly())) {
    return "Run 'dmesg -T' on that host to see whether it ran out of memory, and check the "
           "scheduler's limits. Then restart the job.";
  }
  if (WasToldToEnd(ending))
    return "Find what sent the signal, such as the scheduler or a user. Then restart the job.";
  if (ending.signal() == SIGABRT && has_peers)
    return "Read the end of that rank's log. A collective that does not match its peers' is a "
           "common cause.";
  if (ending.has_signal())
    return "Native code has crashed. Read that rank's log, and set PYTHONFAULTHANDLER=1 for the "
           "next start.";
  return IsDeath(ending) ? RemedyFor(Cause::kRankDied)
                         : "Make all ranks run the same number of steps: check that they have "
                           "equal amounts of data.";
}

}  // namespace

bool EndedForAPeer(const Run& run, const Rank& rank) {
  if (rank.is_summary()) return rank.record().summary().lost_a_peer();
  const v1::Record::Ending& ending = rank.record().ending();
  if (ending.has_exception()) {
    const auto mentions = [&](const char* words) {
      return absl::StrContains(Lower(ending.exception()), words);
    };
    return std::ranges::any_of(std::array{"by peer", "gloo/transport", "distbackenderror",
                                          "distnetworkerror", "diststoreerror", "nccl", "hccl"},
                               mentions);
  }
  // The communication library aborts a rank whose collective does not end, or does not match.
  return ending.signal() == SIGABRT && run.Read(rank.latest()).waiting >= Waiting::kAlmostCertain;
}

std::string DescribeEndings(const Run& run) {
  struct Group {
    const Rank* first;
    std::vector<int64_t> ranks;
  };
  std::vector<Group> groups;
  for (const Rank* rank : EndedRanks(run)) {
    const auto same = std::ranges::find(
        groups, KindOfEnding(rank), [](const Group& group) { return KindOfEnding(group.first); });
    (same != groups.end() ? *same : groups.emplace_back(Group{rank}))
        .ranks.push_back(rank->number());
  }
  std::string text;
  for (const auto& [first, ranks] :
       std::span(groups).first(std::min(groups.size(), kMaxDescribedGroups))) {
    const std::string kind =
        ranks.size() > 1 ? ReplaceAll(KindOfEnding(first), "was ", "were ") : KindOfEnding(first);
    absl::StrAppend(&text, text.empty() ? "" : " ", RanksTitle(ranks), " ", kind, ", ",
                    text.empty()
                        ? FormatSeconds(EndedAgo(first)) + " ago."
                        : FormatSeconds(EndedAgo(groups[0].first) - EndedAgo(first)) + " later.");
  }
  return text;
}

std::optional<Finding> ExplainDeath(const Run& run, bool peers_hang) {
  const std::vector<const Rank*> ended = EndedRanks(run);
  const auto died = [](const Rank* rank) { return IsDeath(rank->record().ending()); };
  if (ended.empty() || (!peers_hang && std::ranges::none_of(ended, died))) return std::nullopt;
  // Of the first to go: one that failed by itself, else one that left, else one that lost a peer.
  const auto innocence = [&](const Rank* rank) {
    return std::tuple(
        EndedAgo(ended[0]) - EndedAgo(rank) > kSameMomentSeconds, EndedForAPeer(run, *rank),
        !died(rank), !rank->record().ending().has_exception() && rank->record().ending().orderly());
  };
  const Rank& first = *std::ranges::min(
      ended, {}, [&](const Rank* rank) { return std::pair(innocence(rank), rank->is_summary()); });
  const v1::Record::Ending& ending = first.record().ending();
  Finding finding{.cause = Cause::kRankDied,
                  .began_s_ago = ending.ago_s(),
                  .remedy = RemedyForEnding(ending, run.ranks.size() + run.missing.size() > 1),
                  .is_wait_for_process = HasLostAWorker(ending)};
  for (const Rank* rank : ended) {
    if (innocence(rank) == innocence(&first) && KindOfEnding(rank) == KindOfEnding(&first))
      finding.ranks.push_back(rank->number());
  }
  std::ranges::sort(finding.ranks);
  // A job that is cancelled loses some ranks to the signal, and the rest to their peers' ends.
  if (WasToldToEnd(ending) && !peers_hang && 2 * finding.ranks.size() > run.ranks.size())
    return std::nullopt;
  if (finding.ranks.size() == run.ranks.size() && run.missing.empty() && run.ranks.size() > 1)
    finding.ranks.clear();

  const int64_t step = std::clamp<int64_t>(first.record().process().step(), 0, INT64_MAX - 1);
  finding.steps = {{step, step + 1}};
  finding.lost_s = ending.ago_s() - (ended.size() == run.ranks.size() ? EndedAgo(ended.back()) : 0);
  finding.where.assign(ending.frames().begin(), ending.frames().end());
  if (finding.where.empty() && !ending.orderly())
    finding.where = run.stacks.Where(first.latest().first);
  finding.summary = absl::StrCat(
      finding.ranks.size() == 1 ? RanksTitle(finding.ranks) : "Each of " + RanksText(finding.ranks),
      " ", DescribeEnding(ending), ". That was in step ", step, " on ",
      first.record().process().host(), ", ", FormatSeconds(ending.ago_s()), " ago.");
  finding.evidence = DescribeEndings(run);
  if (!IsDeath(ending)) finding.evidence += " The other ranks still needed it.";
  if (ended.size() < run.ranks.size()) {
    absl::StrAppend(&finding.evidence, " ",
                    Counted(static_cast<int64_t>(run.ranks.size() - ended.size()), "rank"),
                    run.ranks.size() - ended.size() == 1 ? " is" : " are", " still running.");
  }
  if (!first.spans().empty() && !ending.orderly()) {
    const auto resident = [](const v1::Record::Span* span) {
      return FormatBytes(std::clamp<int64_t>(span->resident_kb(), 0, INT64_MAX >> 10) << 10);
    };
    absl::StrAppend(&finding.evidence, " The memory of rank ", first.number(), " went from ",
                    resident(first.spans().front()), " in its first step to ",
                    resident(&first.record().open()), ". The line is from its last sample.");
  }
  if (EndedForAPeer(run, first)) {
    // Its peer is not in sight, so it must not take the blame.
    finding.ranks.clear();
    finding.cause = Cause::kUnknown;
    finding.remedy = run.missing.empty()
                         ? "This is a communication error. Check the links between the hosts, "
                           "and that all ranks call the same collectives."
                         : "It has lost a peer, perhaps " + run.DescribeMissing() +
                               ". Ask all of the job's hosts.";
  }
  return finding;
}

}  // namespace npud::why
