// Writes the timeline of an ipc::Record, and keeps it within its bounds: what leaves the recent
// spans is added to the coarse ones, which are merged as they run out.
#pragma once

#include "shim/recorder/stack_table.h"

namespace npud::shim {

// For one thread. It never allocates in proportion to the job's length.
class History {
 public:
  // Shorter steps share a span, so that the recent ones always cover minutes.
  static constexpr uint64_t kLeastSpanUs = 20'000;
  static constexpr int kMaxOutliers = 48;

  History(ipc::Record& record, int64_t start_ns)
      : record_(record), stacks_(record), current_{.end_ns = start_ns} {
    record.header.started_ns = record.header.open.end_ns = start_ns;
  }

  // The step in progress took `us` more, and the counters grew by `growth`.
  void AddTime(uint64_t us, const ipc::Counters& growth, bool is_captured);
  // Returns it as it was stored.
  ipc::Sample AddSample(std::span<const Frame> frames, ipc::Source source, ipc::Activity activity,
                        uint64_t us);
  // For the sources that are totals.
  void AddTotal(ipc::Source source, uint64_t count, uint64_t amount);
  // The step in progress has ended, with `count` - 1 before it whose ends were missed.
  void EndSteps(uint64_t count, int64_t end_ns);
  // From here the step in progress has this number.
  void Renumber(int64_t step);

 private:
  ipc::Sample& SampleAt(uint64_t index) { return record_.samples[index % ipc::Record::kSamples]; }
  void Store(const ipc::Sample& sample);
  void CloseFinishedSteps();
  void RetireOldest();
  void MakeCoarseRoom();
  void CompactStacks();

  ipc::Record& record_;
  StackTable stacks_;
  // The open span is these two. Each has its samples, and `current_`'s come last.
  ipc::Span finished_;
  ipc::Span current_;
  double usual_step_us_ = 0;  // Of the retired spans.
  uint64_t retired_us_ = 0;
};

}  // namespace npud::shim
