// One run of a job: its ranks' records, ready to be added up over any steps.
#pragma once

#include <span>

#include "analysis/why/stacks.h"

namespace npud::why {

// A stack of the stepping thread, with what the thread was doing there.
using Spot = std::pair<StackId, v1::Activity>;

// Sums over some steps of one rank. Times are in seconds.
struct Tally {
  enum Figure {
    kSteps,
    kWall,
    kCpu,
    kQueued,
    kSystem,
    kThrottled,
    kStopped,
    kGc,
    kCollections,
    kMinorFaults,
    kMajorFaults,
    kReadBytes,
    kWrittenBytes,
    kFigureCount,
  };

  std::array<double, kFigureCount> figures{};
  double samples = 0;
  // The samples' shares of the time in which the process was not stopped.
  absl::flat_hash_map<Spot, double> spots;
  // Helpers' stacks, each with the time that it stands for.
  TimeByStack gil_holders;
  TimeByStack workers;
  TimeByStack threads;

  double operator[](Figure figure) const { return figures[figure]; }
  void Add(const Tally& other, double factor);
};

inline bool IsSummary(const v1::Record& record) {
  return record.has_summary() && !record.summary().is_read_in_full();
}

class Rank {
 public:
  Rank(const v1::Record& record, Stacks& stacks);

  const v1::Record& record() const { return *record_; }
  int64_t number() const { return record_->process().rank(); }
  bool has_ended() const { return record_->has_ending(); }
  bool has_history() const { return !record_->has_error(); }
  // Its record was not read, so all that is known is how it began and ended.
  bool is_summary() const { return IsSummary(*record_); }
  // In order of steps. What came before the job last set its step back is left out.
  std::span<const v1::Record::Span* const> spans() const { return spans_; }

  // A span that is partly in `steps` counts in proportion.
  Tally Sum(const StepSet& steps) const;
  Tally SumOpenSpan() const;
  // From the start of the step until now, or until the rank ended.
  double SecondsSinceStartOf(int64_t step) const;
  double SecondsWithoutStep() const;
  // The same without its waits for work. It is 0 during one.
  double SecondsAtWork() const;
  StackId StackOf(int64_t stack_in_record) const;
  Spot latest() const { return {StackOf(record_->latest().stack()), record_->latest().activity()}; }

 private:
  void Add(const v1::Record::Span& span, double share, Tally& tally) const;

  const v1::Record* record_;
  std::vector<StackId> stack_ids_;
  std::vector<const v1::Record::Span*> spans_;
};

struct Run {
  // The ranks' records are without the time in which they waited for work.
  explicit Run(const std::vector<const v1::Record*>& records);
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;

  Reading Read(const Spot& spot) const {
    return stacks.Read(spot.first, spot.second, has_accelerator);
  }

  // For a spot that is a wait. Otherwise it is one for another rank.
  bool MayWaitForDevice(const Spot& spot) const {
    return has_accelerator || Read(spot).waiting < Waiting::kAlmostCertain ||
           stacks.IsSynchronization(spot.first);
  }

  // As in "ranks 2-3, of which there is no record".
  std::string DescribeMissing() const;

  const std::vector<v1::Record> shortened;  // What `ranks` refer to, if any rank is ever idle.
  Stacks stacks;
  std::vector<Rank> ranks;       // In order of their numbers.
  std::vector<int64_t> missing;  // Ranks of the world that have no history here.
  std::vector<int64_t> others;   // Those of them that have another role.
  size_t read_count = 0;         // Of the ranks that are not summaries.
  bool has_accelerator = false;
  bool is_pipeline = false;
};

// Splits records by job, and then wherever the job was started again.
std::vector<std::vector<const v1::Record*>> SplitIntoRuns(std::vector<const v1::Record*> records);

void AddSteps(StepSet& steps, StepRange range);
StepSet Union(StepSet first, const StepSet& second);

// "Rank 3" or "Ranks 0-2"; "All ranks" for none.
std::string RanksTitle(const std::vector<int64_t>& ranks);
// The same, for the middle of a sentence.
std::string RanksText(const std::vector<int64_t>& ranks);

}  // namespace npud::why
