#include "analysis/why/hangs.h"

#include <absl/strings/str_cat.h>

#include <map>

#include "analysis/why/blame.h"
#include "common/api/wording.h"

namespace npud::why {
namespace {

using Collective = v1::Record::Collective;

constexpr double kLeastHangSeconds = 10;
constexpr double kLeastStartUpHangSeconds = 60;
// The recorder samples several times a second for as long as the process can run.
constexpr double kLeastSilentSeconds = 5;

constexpr int64_t kLeastRequests = 3;
constexpr double kLeastBytesPerSecond = 1e6;
constexpr char kFlightRecorderRemedy[] =
    "Check the devices' health and the ranks' logs. With TORCH_HCCL_TRACE_BUFFER_SIZE or "
    "TORCH_FR_BUFFER_SIZE set to 2000 at the next start, npuctl can name the collective.";

// A rank that makes no step, and what it does instead.
struct Position {
  const Rank* rank = nullptr;
  Tally open;
  Spot spot;
  Reading reading;
  bool is_frozen = false;
  bool is_moving = false;
  bool is_usual_place = false;          // Some rank has been there in a step that ended.
  const Collective* pending = nullptr;  // The oldest.
};
using Positions = std::vector<const Position*>;

bool IsFrozen(const Rank& rank) {
  return rank.record().latest().stopped() || rank.record().latest().age_s() > kLeastSilentSeconds;
}

Position PositionOf(const Run& run, const Rank& rank) {
  Position position{&rank, rank.SumOpenSpan(), rank.latest(), {}, IsFrozen(rank)};
  // A rank that polls or spins changes its line, so its longest spot counts, and not its latest.
  TimeByStack places;
  for (const auto& [spot, time] : position.open.spots)
    places[run.stacks.PlaceOf(spot.first)] += time;
  if (rank.record().latest().unchanged_s() < 2 && !places.empty() && !position.is_frozen) {
    position.spot = std::ranges::max_element(position.open.spots, {}, [](auto& each) {
                      return each.second;
                    })->first;
    std::vector<double> times;
    for (const auto& [place, time] : places) times.push_back(time);
    std::ranges::sort(times, std::greater());
    times.resize(2);
    position.is_moving = times[0] + times[1] < 0.85 * position.open[Tally::kWall];
    // One layer may take nearly all of an evaluation's time.
    position.is_moving =
        position.is_moving ||
        (run.stacks.IsInModel(position.spot.first) &&
         run.Read(position.spot).waiting == Waiting::kUnlikely && places.size() > 2);
  }
  position.reading = run.Read(position.spot);
  // A wait that never ends keeps its stack. One that comes and goes is part of a loop.
  const double wall = position.open[Tally::kWall];
  const bool waits_in_turns = position.reading.waiting >= Waiting::kAlmostCertain &&
                              places.size() > 2 && rank.record().latest().unchanged_s() < wall / 3;
  const bool moves_data = position.reading.cause == Cause::kStorage &&
                          position.open[Tally::kReadBytes] + position.open[Tally::kWrittenBytes] >
                              kLeastBytesPerSecond * wall;
  position.is_moving = position.is_moving || waits_in_turns || moves_data;
  const auto& collectives = rank.record().collectives();
  const auto pending = std::ranges::find_if(collectives, &Collective::pending);
  if (pending != collectives.end()) position.pending = &*pending;
  return position;
}

// A job that has had long steps, as for an evaluation, may be in another.
double HangLimit(const std::vector<const Rank*>& ranks) {
  std::vector<const Rank*> timed = ranks;
  std::erase_if(timed, [](const Rank* rank) { return rank->spans().empty(); });
  const Cells cells = CommonSteps(timed, 0);
  if (cells.empty())
    return ranks[0]->record().process().step() > 3 ? kLeastHangSeconds : kLeastStartUpHangSeconds;
  return std::max({kLeastHangSeconds, 4 * MedianStep(cells),
                   1.5 * std::ranges::max(cells, {}, &Cell::longest_s).longest_s});
}

// Whether it has waited for work between its earlier steps, and has work now.
bool IsInsideRequest(const Rank& rank) {
  const v1::Process& process = rank.record().process();
  const auto has_waited = [](const v1::Record::Span* span) { return span->idle_us() > 0; };
  return process.has_idle() && !process.idle() && std::ranges::any_of(rank.spans(), has_waited) &&
         process.step() >= kLeastRequests;
}

std::vector<int64_t> NumbersOf(const Positions& positions) {
  std::vector<int64_t> numbers;
  for (const Position* position : positions) numbers.push_back(position->rank->number());
  return numbers;
}

Positions Those(Positions positions, auto is_wanted) {
  std::erase_if(positions, [&](const Position* each) { return !is_wanted(*each); });
  return positions;
}

// All but the largest group of those with an equal key. Of equal groups, the least key is spared.
Positions OddOnes(const Positions& positions, auto key_of) {
  std::map<decltype(key_of(*positions[0])), size_t> counts;
  for (const Position* position : positions) ++counts[key_of(*position)];
  if (counts.empty()) return {};
  const auto common =
      std::ranges::max_element(counts, {}, [](auto& each) { return each.second; })->first;
  return Those(positions, [&](const Position& each) { return key_of(each) != common; });
}

std::string Describe(const Collective& collective) {
  return absl::StrCat(collective.name(), " (collective ", collective.number(), " of process group ",
                      collective.group(), ")");
}

// What must be equal on all ranks. They may give inputs of different sizes to most collectives.
std::string SignatureOf(const Collective& collective) {
  return collective.name() + (collective.name() == "all_reduce" ? " " + collective.inputs() : "");
}

// Whether the rank is in that group, and has not come as far.
bool HasNotEntered(const Position& position, const Collective& collective) {
  int64_t latest = -1;
  for (const Collective& each : position.rank->record().collectives()) {
    if (each.group() == collective.group()) latest = std::max(latest, each.number());
  }
  return latest >= 0 && latest < collective.number();
}

class HangSearch {
 public:
  HangSearch(const Run& run, const Positions& all, double seconds)
      : run_(run), all_(all), seconds_(seconds) {}

  Standstill Explain() const;

 private:
  // Those that hold the others up: they wait in no collective, or in another place than most.
  Positions FindStuck() const;
  Standstill ExplainStuck(const Positions& stuck) const;
  Standstill ExplainAllWaiting() const;
  std::string WhoWaits(const Positions& culprits) const;
  // A sentence on the ranks that were not read and that stand still as `waiting` do, or nothing.
  std::string WhoElseWaits(const Positions& waiting, const Positions& culprits) const;
  Standstill Hung(Finding finding, const Positions& culprits, const std::string& what) const;
  std::string PlaceText(const Position& position) const;

  const Run& run_;
  const Positions& all_;
  const double seconds_;
};

std::string HangSearch::PlaceText(const Position& position) const {
  const std::vector<std::string> where = run_.stacks.Where(position.spot.first);
  if (where.empty()) return "an unknown place";
  return where[0] + (where.size() > 1 ? ", called from " + where[1] : "");
}

std::string HangSearch::WhoElseWaits(const Positions& waiting, const Positions& culprits) const {
  const auto kind_of = [](const Rank& rank) { return rank.record().summary().standstill(); };
  absl::flat_hash_set<uint64_t> kinds;
  for (const Position* each : waiting) kinds.insert(kind_of(*each->rank));
  for (const Position* each : culprits) kinds.erase(kind_of(*each->rank));
  kinds.erase(0);
  const auto count = std::ranges::count_if(run_.ranks, [&](const Rank& rank) {
    return rank.is_summary() && kinds.contains(kind_of(rank));
  });
  return count == 0 ? ""
                    : " The hosts report the same wait for " + Counted(count, "more rank") + ".";
}

std::string HangSearch::WhoWaits(const Positions& culprits) const {
  const Positions others =
      Those(all_, [&](const Position& each) { return std::ranges::count(culprits, &each) == 0; });
  if (others.empty()) return "";
  const auto wait = [&](const Positions& some) {
    return some[0]->rank->has_ended() ? " waited" : some.size() == 1 ? " waits" : " wait";
  };
  const Positions pending = Those(others, [&](const Position& each) {
    return each.pending != nullptr && (culprits[0]->rank->record().collectives().empty() ||
                                       HasNotEntered(*culprits[0], *each.pending));
  });
  if (pending.empty())
    return absl::StrCat(RanksTitle(NumbersOf(others)), wait(others),
                        others.size() == 1 ? " in " : " too. The first of them is in ",
                        PlaceText(*others[0]), ".", WhoElseWaits(others, culprits));
  const Collective& collective = *pending[0]->pending;
  const Positions entered = Those(pending, [&](const Position& each) {
    return Describe(*each.pending) == Describe(collective);
  });
  const bool is_known = HasNotEntered(*culprits[0], collective);
  return absl::StrCat(
      RanksTitle(NumbersOf(entered)), wait(entered), " in ", Describe(collective), ", at ",
      PlaceText(*entered[0]), ".",
      is_known ? " " +
                     RanksTitle(NumbersOf(Those(
                         culprits,
                         [&](const Position& each) { return HasNotEntered(each, collective); }))) +
                     " never entered it."
               : "",
      WhoElseWaits(entered, culprits));
}

Standstill HangSearch::Hung(Finding finding, const Positions& culprits,
                            const std::string& what) const {
  const Position& first = *(culprits.empty() ? all_ : culprits)[0];
  const int64_t step = std::clamp<int64_t>(first.rank->record().process().step(), 0, INT64_MAX - 1);
  if (culprits.size() < run_.read_count || !run_.missing.empty())
    finding.ranks = NumbersOf(culprits);
  finding.steps = {{step, step + 1}};
  finding.lost_s = seconds_;
  finding.began_s_ago = seconds_ + first.rank->record().ending().ago_s();
  if (finding.where.empty()) finding.where = run_.stacks.Where(first.spot.first);
  const std::string who = !finding.ranks.empty() ? RanksTitle(finding.ranks)
                          : all_.size() == 1     ? "The job"
                                                 : "Every rank";
  const bool is_plural = finding.ranks.size() > 1;
  finding.summary = absl::StrCat(
      who,
      first.rank->has_ended() ? (is_plural ? " were " : " was ") : (is_plural ? " are " : " is "),
      what, ", in step ", step,
      first.rank->has_ended() ? ". The job made no step in its last "
                              : ". The job has made no step for ",
      FormatSeconds(seconds_), ".");
  if (finding.remedy.empty()) finding.remedy = RemedyFor(finding.cause);
  if (finding.evidence.empty())
    finding.evidence = absl::StrCat(
        "It was at this line in ",
        Percent(first.open.spots.contains(first.spot) ? first.open.spots.at(first.spot) : 0,
                first.open[Tally::kWall]),
        " of that time. Its CPU use was ",
        Percent(first.open[Tally::kCpu], first.open[Tally::kWall]), ".");
  return {JobState::kHung, "It has made no step for " + FormatSeconds(seconds_) + ".",
          std::move(finding)};
}

Positions HangSearch::FindStuck() const {
  // Ranks that all block where they always have, as at a barrier, may wait for one out of sight.
  const auto blocks_as_usual = [&](const Position* each) {
    return each->is_usual_place && !each->is_moving && each->spot.second == v1::ACTIVITY_LOCK &&
           each->reading.waiting >= Waiting::kLikely &&
           run_.stacks.PlaceOf(each->spot.first) == run_.stacks.PlaceOf(all_[0]->spot.first);
  };
  if (!run_.missing.empty() && all_.size() > 1 && std::ranges::all_of(all_, blocks_as_usual))
    return {};
  const auto waits = [](const Position& each) {
    return !each.is_moving &&
           (each.pending != nullptr || each.reading.waiting >= Waiting::kAlmostCertain);
  };
  // A lock of the job's own looks like a collective, until the flight recorder shows that it is
  // none.
  const bool any_pending = std::ranges::any_of(all_, &Position::pending);
  const Positions outside = Those(all_, [&](const Position& each) {
    const bool is_own_lock =
        any_pending && each.pending == nullptr && !each.rank->record().collectives().empty() &&
        !run_.stacks.IsCollective(each.spot.first) && !each.is_usual_place && !run_.is_pipeline;
    return !waits(each) || is_own_lock;
  });
  if (outside.size() < all_.size() || std::ranges::all_of(all_, &Position::is_moving))
    return outside;
  // Hosts that wait for a device may do so in any way, but they do it in one, usual place.
  std::map<StackId, int> counts;
  for (const Position* position : all_) ++counts[run_.stacks.PlaceOf(position->spot.first)];
  const auto likeness_to_a_wait = [&](const Position& each) {
    return std::tuple(each.reading.waiting != Waiting::kNever,
                      counts[run_.stacks.PlaceOf(each.spot.first)], each.is_usual_place,
                      each.reading.waiting);
  };
  const auto most = likeness_to_a_wait(
      *std::ranges::max(all_, {}, [&](auto* each) { return likeness_to_a_wait(*each); }));
  const Positions odd =
      Those(all_, [&](const Position& each) { return likeness_to_a_wait(each) < most; });
  return odd.empty() || !std::get<0>(most) ? all_ : odd;
}

Standstill HangSearch::ExplainStuck(const Positions& stuck) const {
  const Position& first = *stuck[0];
  const v1::Activity activity = first.spot.second;
  const bool is_moving = std::ranges::all_of(stuck, &Position::is_moving);
  const bool has_known_cause = first.reading.waiting == Waiting::kNever;
  if (stuck.size() == run_.read_count) {
    const std::string since = "It has made no step for " + FormatSeconds(seconds_) + ". ";
    if (is_moving && !has_known_cause)
      return {JobState::kIdle,
              since + "It is at work, as in an evaluation, mostly in " + PlaceText(first) + "."};
    // A server does this, and so does a script that has finished its training.
    if (!has_known_cause && !IsInsideRequest(*first.rank) &&
        (activity == v1::ACTIVITY_INPUT || activity == v1::ACTIVITY_SLEEP)) {
      return {JobState::kIdle,
              since +
                  (activity == v1::ACTIVITY_SLEEP ? "It sleeps in " : "It waits for input in ") +
                  PlaceText(first) + "."};
    }
  }
  Finding finding{.cause = has_known_cause ? first.reading.cause : Cause::kRankStopped,
                  .evidence = WhoWaits(stuck)};
  if (finding.cause == Cause::kGilContention) {
    finding.where = run_.stacks.Where(run_.stacks.Hottest(first.open.gil_holders));
  } else if (run_.stacks.IsIdleHelper(first.spot.first)) {
    finding.where = WhereHelpersWork(run_.stacks, first.open, {});
    if (!finding.where.empty()) {
      finding.evidence = absl::StrCat(
          "It waits for its own worker process or thread. The line is in that worker. ",
          finding.evidence);
    }
  }
  if (is_moving || finding.cause == Cause::kCompilation) {
    if (!has_known_cause) finding.cause = first.reading.cause;
    Standstill busy = Hung(finding, stuck,
                           absl::StrCat("still at work", has_known_cause ? " " : "",
                                        has_known_cause ? PhraseFor(finding.cause) : ""));
    busy.state = JobState::kSlow;
    return busy;
  }
  finding.remedy = first.rank->has_ended()
                       ? "Find why that line did not end, before you start the job again."
                       : "Find why that line does not end. 'npuctl stacks --threads' shows every "
                         "thread and worker. If it cannot continue, restart the job.";
  return Hung(finding, stuck,
              has_known_cause                   ? absl::StrCat("stuck ", PhraseFor(finding.cause))
              : activity == v1::ACTIVITY_PYTHON ? "stuck in code that runs and holds the GIL"
              : stuck.size() > 1 && (stuck.size() < run_.read_count || !run_.missing.empty())
                  ? "stuck in their own code"
                  : "stuck in its own code");
}

Standstill HangSearch::ExplainAllWaiting() const {
  const Positions pending =
      Those(all_, [](const Position& each) { return each.pending != nullptr; });
  Positions odd;
  std::string evidence;
  for (const Position* one : pending) {
    const Collective& collective = *one->pending;
    const Positions same = Those(pending, [&](const Position& each) {
      return each.pending->group() == collective.group() &&
             each.pending->number() == collective.number();
    });
    odd = OddOnes(same, [](const Position& each) { return SignatureOf(*each.pending); });
    if (odd.empty()) continue;
    const Position& other =
        *Those(same, [&](const Position& each) { return std::ranges::count(odd, &each) == 0; })[0];
    const bool differ_in_name = odd[0]->pending->name() != other.pending->name();
    const auto inputs = [&](const Position& each) {
      return differ_in_name ? "" : " with the inputs " + each.pending->inputs();
    };
    evidence =
        absl::StrCat(RanksTitle(NumbersOf(odd)), " called ", Describe(*odd[0]->pending),
                     inputs(*odd[0]), ". Rank ", other.rank->number(), " called ",
                     other.pending->name(), inputs(other), " instead, at ", PlaceText(other), ".");
    break;
  }
  // With a rank out of sight, those in sight may all be waiting for it, each in its own place.
  const bool sees_all = run_.missing.empty() && all_.size() == run_.read_count;
  const Positions elsewhere = Those(all_, [&](const Position& each) {
    return !each.is_usual_place && each.pending == nullptr &&
           !run_.stacks.IsCollective(each.spot.first);
  });
  if (odd.empty() && sees_all && !run_.has_accelerator && !elsewhere.empty() &&
      2 * elsewhere.size() <= all_.size())
    return ExplainStuck(elsewhere);
  if (odd.empty() && sees_all) {
    odd = OddOnes(all_, [&](const Position& each) {
      return std::tuple(each.rank->record().process().step(), each.is_usual_place ? 0 : 1,
                        run_.is_pipeline ? 0 : each.spot.first);
    });
    if (!odd.empty()) evidence = WhoWaits(odd);
  }
  if (!odd.empty() && !run_.stacks.IsCollective(odd[0]->spot.first) && odd[0]->pending == nullptr) {
    if (!odd[0]->is_usual_place && !run_.has_accelerator) return ExplainStuck(odd);
    // It may only be waiting for its device, or for the others, in a place of its own.
    return Hung({.evidence = absl::StrCat(RanksTitle(NumbersOf(odd)),
                                          " waits in another place or step than the others, in ",
                                          PlaceText(*odd[0]), ". ", evidence),
                 .remedy = kFlightRecorderRemedy},
                {}, "waiting");
  }
  if (!odd.empty())
    return Hung({.cause = Cause::kCollectiveMismatch, .evidence = evidence}, odd,
                "in another collective than the others");

  const bool all_entered =
      pending.size() == all_.size() && std::ranges::all_of(pending, [&](auto* each) {
        return Describe(*each->pending) == Describe(*pending[0]->pending);
      });
  Finding finding;
  if (!sees_all) {
    finding.is_wait_for_process = !run_.others.empty();
    finding.evidence = "They may be waiting for " +
                       (run_.missing.empty() ? "a rank that still makes steps, or has ended"
                                             : run_.DescribeMissing()) +
                       ".";
    finding.remedy =
        "Ask all of the job's hosts, with --hostname, --hostfile or --slurm-job. A rank that no "
        "host has may have died, or never started.";
  } else if (all_entered && !run_.has_accelerator) {
    finding = {.cause = Cause::kNetwork,
               .evidence = "Every rank has entered " + Describe(*pending[0]->pending) + ".",
               .remedy = "Check that the hosts can reach each other. Then restart the job."};
  } else if (all_.size() == 1 && !run_.has_accelerator) {
    return ExplainStuck(all_);
  } else {
    finding.evidence =
        "No host is late. A device, a link, or collectives that do not match can each cause this.";
    finding.remedy = kFlightRecorderRemedy;
  }
  return Hung(finding, {}, "waiting");
}

Standstill HangSearch::Explain() const {
  if (const Positions frozen = Those(all_, [](const Position& each) { return each.is_frozen; });
      !frozen.empty()) {
    const v1::Record& record = frozen[0]->rank->record();
    const bool is_stopped = record.latest().stopped();
    return Hung(
        {.cause = Cause::kRankStopped,
         .evidence = absl::StrCat(is_stopped ? "The kernel shows its process as stopped. "
                                             : "None of its threads has run for " +
                                                   FormatSeconds(record.latest().age_s()) + ". ",
                                  WhoWaits(frozen)),
         .remedy = is_stopped ? absl::StrCat("Run 'kill -CONT ", record.process().pid(), "' on ",
                                             record.process().host(), ", or detach its debugger.")
                              : ""},
        frozen, "stopped");
  }
  const Positions stuck = FindStuck();
  return stuck.empty() ? ExplainAllWaiting() : ExplainStuck(stuck);
}

}  // namespace

std::string StandstillOf(const Run& run, const Rank& rank) {
  if (IsFrozen(rank)) return "frozen";
  if (!rank.has_history() || rank.SecondsWithoutStep() < kLeastHangSeconds) return "";
  const Position position = PositionOf(run, rank);
  std::string text = absl::StrCat(rank.record().process().step(), " ", position.is_moving, " ",
                                  static_cast<int>(position.reading.waiting));
  if (position.is_moving) return text;
  for (const std::string& frame : run.stacks.Where(position.spot.first))
    text += WithoutFolder(frame);
  if (position.pending != nullptr) text += SignatureOf(*position.pending);
  return text;
}

std::optional<Standstill> ExplainStandstill(const Run& run, const std::vector<const Rank*>& ranks) {
  if (ranks.empty()) return std::nullopt;
  const Rank& longest = *std::ranges::max(ranks, {}, &Rank::SecondsAtWork);
  const v1::Process& process = longest.record().process();
  const double longest_s = longest.SecondsAtWork();
  const bool any_frozen =
      std::ranges::any_of(ranks, [](const Rank* rank) { return IsFrozen(*rank); });
  if (!any_frozen && (longest_s < kLeastHangSeconds ||
                      longest_s < std::max(HangLimit(ranks), 4 * process.usual_step_seconds())))
    return std::nullopt;
  std::vector<Position> positions;
  for (const Rank* rank : ranks) {
    if (IsFrozen(*rank) || (rank->has_history() && rank->SecondsWithoutStep() > longest_s / 4))
      positions.push_back(PositionOf(run, *rank));
  }
  if (positions.empty()) {
    return Standstill{JobState::kIdle, "It has made no step for " + FormatSeconds(longest_s) +
                                           ". 'npuctl stacks' shows where it is."};
  }
  const auto waits_for_process = [&](const Position& each) {
    return run.stacks.IsWaitForProcess(each.spot.first);
  };
  const bool never_steps = process.directs() && process.step_source().empty();
  if (!any_frozen && (never_steps || std::ranges::all_of(positions, waits_for_process))) {
    return Standstill{
        JobState::kIdle,
        absl::StrCat(
            never_steps ? "It has no steps" : "It has made no step for " + FormatSeconds(longest_s),
            waits_for_process(positions[0]) ? ", and waits for other processes in "
                                            : ", and is in ",
            run.stacks.Frame(positions[0].spot.first), ".")};
  }
  absl::flat_hash_set<StackId> usual_places;
  for (const Rank* rank : ranks) {
    for (const auto& [spot, time] : rank->Sum({{0, INT64_MAX}}).spots)
      usual_places.insert(run.stacks.PlaceOf(spot.first));
  }
  Positions all;
  for (Position& position : positions) {
    position.is_usual_place = usual_places.contains(run.stacks.PlaceOf(position.spot.first));
    all.push_back(&position);
  }
  return HangSearch(run, all, longest_s).Explain();
}

}  // namespace npud::why
