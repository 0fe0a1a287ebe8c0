#include "analysis/why/run.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "analysis/why/idle_time.h"
#include "common/api/wording.h"
#include "common/base/text.h"

namespace npud::why {
namespace {

using RecordSpan = v1::Record::Span;

constexpr int64_t kMaxStep = int64_t{1} << 53;
constexpr double kStartUpSeconds = 30;
constexpr int64_t kMaxWorldSize = 1 << 20;

double Seconds(int64_t us) { return static_cast<double>(std::max<int64_t>(us, 0)) / 1e6; }
int64_t EndOf(const RecordSpan* span) { return span->first_step() + span->steps(); }

void ScaleSpots(Tally& tally) {
  double sampled = 0;
  for (const auto& [spot, time] : tally.spots) sampled += time;
  const double awake = std::max(tally[Tally::kWall] - tally[Tally::kStopped], 0.0);
  for (auto& [spot, time] : tally.spots) time *= sampled > 0 ? awake / sampled : 0;
}

}  // namespace

void Tally::Add(const Tally& other, double factor) {
  for (size_t i = 0; i < figures.size(); ++i) figures[i] += other.figures[i] * factor;
  for (const auto& [spot, time] : other.spots) spots[spot] += time * factor;
  for (const auto helpers : {&Tally::gil_holders, &Tally::workers, &Tally::threads}) {
    for (const auto& [stack, time] : other.*helpers) (this->*helpers)[stack] += time * factor;
  }
}

Rank::Rank(const v1::Record& record, Stacks& stacks)
    : record_(&record), stack_ids_(stacks.Add(record)) {
  for (const RecordSpan& span : record.spans()) {
    if (span.first_step() < 0 || span.first_step() > kMaxStep || span.steps() < 1 ||
        span.steps() > kMaxStep || span.wall_us() < 0) {
      continue;
    }
    if (!spans_.empty() && span.first_step() < EndOf(spans_.back())) spans_.clear();
    spans_.push_back(&span);
  }
}

StackId Rank::StackOf(int64_t stack_in_record) const {
  return stack_in_record >= 0 && stack_in_record < std::ssize(stack_ids_)
             ? stack_ids_[stack_in_record]
             : 0;
}

void Rank::Add(const RecordSpan& span, double share, Tally& tally) const {
  const auto count = [](int64_t number) {
    return static_cast<double>(std::max<int64_t>(number, 0));
  };
  const decltype(tally.figures) figures = {
      count(span.steps()),        Seconds(span.wall_us()),    Seconds(span.cpu_us()),
      Seconds(span.queued_us()),  Seconds(span.system_us()),  Seconds(span.throttled_us()),
      Seconds(span.stopped_us()), Seconds(span.gc_us()),      count(span.collections()),
      count(span.minor_faults()), count(span.major_faults()), count(span.read_bytes()),
      count(span.written_bytes())};
  for (size_t i = 0; i < figures.size(); ++i) tally.figures[i] += figures[i] * share;
  for (int at = 0; at + 3 < span.samples_size(); at += 4) {
    const int64_t* sample = span.samples().data() + at;
    const StackId stack = StackOf(sample[0]);
    const int64_t source = sample[1] / 16;
    const double time = Seconds(sample[3]) * share;
    if (source == v1::SOURCE_STEPPING_THREAD) {
      const auto activity = static_cast<int>(sample[1]);
      tally.spots[{stack, v1::Activity_IsValid(activity) ? v1::Activity(activity)
                                                         : v1::ACTIVITY_UNKNOWN}] += time;
      tally.samples += count(sample[2]) * share;
    } else if (source != v1::SOURCE_IDLE) {
      (source == v1::SOURCE_GIL_HOLDER ? tally.gil_holders
       : source == v1::SOURCE_WORKER   ? tally.workers
                                       : tally.threads)[stack] += time;
    }
  }
}

Tally Rank::Sum(const StepSet& steps) const {
  Tally tally;
  for (const auto& [first, end] : steps) {
    for (auto span = std::ranges::upper_bound(spans_, first, {}, EndOf);
         span != spans_.end() && (*span)->first_step() < end; ++span) {
      const int64_t common = std::min(end, EndOf(*span)) - std::max(first, (*span)->first_step());
      Add(**span, static_cast<double>(common) / static_cast<double>((*span)->steps()), tally);
    }
  }
  ScaleSpots(tally);
  return tally;
}

Tally Rank::SumOpenSpan() const {
  Tally tally;
  Add(record_->open(), 1, tally);
  ScaleSpots(tally);
  return tally;
}

double Rank::SecondsSinceStartOf(int64_t step) const {
  const auto span = std::ranges::upper_bound(spans_, step, {}, EndOf);
  if (span == spans_.end()) return SecondsWithoutStep();
  const double later = static_cast<double>(std::min(EndOf(*span) - step, (*span)->steps())) /
                       static_cast<double>((*span)->steps());
  return std::max(Seconds(record_->age_us()) - Seconds((*span)->end_us()), 0.0) +
         Seconds((*span)->wall_us()) * later;
}

double Rank::SecondsWithoutStep() const {
  const v1::Process& process = record_->process();
  return process.has_seconds_since_step() ? process.seconds_since_step()
                                          : Seconds(record_->age_us());
}

double Rank::SecondsAtWork() const {
  const v1::Process& process = record_->process();
  if (process.idle()) return 0;
  return process.has_seconds_at_work() ? process.seconds_at_work() : SecondsWithoutStep();
}

std::string Run::DescribeMissing() const {
  return RanksText(missing) +
         (missing == others ? ", in another role" : ", of which there is no record");
}

Run::Run(const std::vector<const v1::Record*>& records) : shortened(WithoutIdleTime(records)) {
  int64_t world_size = 0;
  for (size_t i = 0; i < records.size(); ++i) {
    const v1::Record* record = shortened.empty() ? records[i] : &shortened[i];
    const Rank& rank = ranks.emplace_back(*record, stacks);
    read_count += rank.is_summary() ? 0 : 1;
    has_accelerator = has_accelerator || record->accelerator();
    world_size = std::max(world_size, std::min(record->process().world_size(), kMaxWorldSize));
    for (int stack = 1; stack <= record->frames_size() / 4 && !is_pipeline; ++stack) {
      is_pipeline = stacks.IsPipeline(rank.StackOf(stack));
    }
  }
  std::ranges::sort(ranks, {}, &Rank::number);
  for (const Rank& rank : ranks) {
    if (!rank.has_history()) missing.push_back(rank.number());
  }
  for (int64_t number = 0; number < world_size; ++number) {
    if (!std::ranges::binary_search(ranks, number, {}, &Rank::number)) missing.push_back(number);
  }
  std::ranges::sort(missing);
}

std::vector<std::vector<const v1::Record*>> SplitIntoRuns(std::vector<const v1::Record*> records) {
  const auto started_s_ago = [](const v1::Record* record) {
    return record->ending().ago_s() + Seconds(record->age_us());
  };
  std::ranges::stable_sort(records, {}, [&](const v1::Record* record) {
    return std::tuple<const std::string&, double>(record->process().job(), -started_s_ago(record));
  });
  std::vector<std::vector<const v1::Record*>> runs;
  std::set<int64_t> numbers;
  double ended_s_ago = 0;  // The latest run's last rank.
  for (const v1::Record* record : records) {
    const v1::Record* first = runs.empty() ? nullptr : runs.back()[0];
    // A rank may fail before its peers have started.
    const bool belongs = first != nullptr && first->process().job() == record->process().job() &&
                         first->process().world_size() == record->process().world_size() &&
                         !numbers.contains(record->process().rank()) &&
                         (started_s_ago(record) >= ended_s_ago ||
                          started_s_ago(first) - started_s_ago(record) < kStartUpSeconds);
    if (!belongs) {
      runs.emplace_back();
      numbers.clear();
      ended_s_ago = INFINITY;
    }
    runs.back().push_back(record);
    numbers.insert(record->process().rank());
    ended_s_ago = std::min(ended_s_ago, record->ending().ago_s());
  }
  return runs;
}

int64_t CountSteps(const StepSet& steps) {
  int64_t count = 0;
  for (const auto& [first, end] : steps) count += end - first;
  return count;
}

void AddSteps(StepSet& steps, StepRange range) {
  if (!steps.empty() && range.first <= steps.back().end) {
    steps.back().end = std::max(steps.back().end, range.end);
  } else {
    steps.push_back(range);
  }
}

StepSet Union(StepSet first, const StepSet& second) {
  first.insert(first.end(), second.begin(), second.end());
  std::ranges::sort(first, {}, &StepRange::first);
  StepSet both;
  for (const StepRange& range : first) AddSteps(both, range);
  return both;
}

std::string RanksText(const std::vector<int64_t>& ranks) {
  if (ranks.empty()) return "all ranks";
  const std::string all = FormatRanges(ranks);
  const std::string shown = TruncateList(all);
  return (ranks.size() == 1 ? "rank " : "ranks ") + shown +
         (shown == all ? "" : " (" + std::to_string(ranks.size()) + " in all)");
}

std::string RanksTitle(const std::vector<int64_t>& ranks) {
  std::string text = RanksText(ranks);
  text[0] = static_cast<char>(text[0] - 'a' + 'A');
  return text;
}

}  // namespace npud::why
