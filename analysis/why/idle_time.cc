#include "analysis/why/idle_time.h"

#include <map>

#include "analysis/why/run.h"

namespace npud::why {
namespace {

using RecordSpan = v1::Record::Span;

constexpr double kLeastShareOfALoop = 0.2;
constexpr double kLeastStuckSeconds = 5;

int64_t IdleUs(const RecordSpan& span) {
  return std::clamp<int64_t>(span.idle_us(), 0, std::max<int64_t>(span.wall_us(), 0));
}

// Calls `use` with the four numbers of each sample of that source.
void ForEachSample(auto& samples, v1::Source source, auto use) {
  for (int at = 0; at + 3 < samples.size(); at += 4) {
    if (samples[at + 1] / 16 == source) use(&samples[at]);
  }
}

// A training loop does a part of its work between the calls of its step function.
class LoopWork {
 public:
  explicit LoopWork(const v1::Record& record) : ids_(stacks_.Add(record)) {}

  bool Has(int64_t stack_in_record) const {
    if (stack_in_record < 0 || stack_in_record >= std::ssize(ids_)) return false;
    const StackId stack = ids_[stack_in_record];
    return stacks_.Read(stack, v1::ACTIVITY_PYTHON, false).waiting != Waiting::kUnlikely &&
           !stacks_.IsWaitForProcess(stack) && !stacks_.IsNamedWait(stack);
  }

 private:
  Stacks stacks_;
  std::vector<StackId> ids_;
};

bool IsTrainingLoop(const v1::Record& record, const LoopWork& loop_work) {
  double idle = 0;
  double in_loader = 0;
  for (const RecordSpan& span : record.spans()) {
    ForEachSample(span.samples(), v1::SOURCE_IDLE, [&](const int64_t* sample) {
      idle += static_cast<double>(sample[3]);
      in_loader += loop_work.Has(sample[0]) ? static_cast<double>(sample[3]) : 0;
    });
  }
  // An engine's idle ranks run dummy batches, which have collectives.
  const bool is_engine = !record.spans().empty() && record.spans().rbegin()->has_attended_tokens();
  return !is_engine && in_loader > kLeastShareOfALoop * idle;
}

// Makes the samples of a source stand for `us`, as samples of the thread that steps.
void Rescale(RecordSpan& span, v1::Source source, int64_t us) {
  double sampled = 0;
  ForEachSample(span.samples(), source, [&](const int64_t* sample) {
    sampled += static_cast<double>(std::max<int64_t>(sample[3], 0));
  });
  const double factor = sampled > 0 ? std::min(static_cast<double>(us) / sampled, 1.0) : 0;
  ForEachSample(*span.mutable_samples(), source, [&](int64_t* sample) {
    sample[1] %= 16;
    for (int64_t* number : {sample + 2, sample + 3})
      *number = std::llround(static_cast<double>(std::clamp<int64_t>(*number, 0, INT64_MAX / 2)) *
                             factor);
  });
}

void Shorten(RecordSpan& span, int64_t idle_us, int64_t removed_us) {
  if (idle_us > 0) Rescale(span, v1::SOURCE_STEPPING_THREAD, span.wall_us() - idle_us);
  Rescale(span, v1::SOURCE_IDLE, idle_us - removed_us);
  span.set_wall_us(span.wall_us() - removed_us);
  span.set_idle_us(removed_us);
}

void ShortenOpenSpan(v1::Record& record, bool is_at_work) {
  v1::Process& process = *record.mutable_process();
  RecordSpan& open = *record.mutable_open();
  const int64_t wall_us = std::max<int64_t>(open.wall_us(), 0);
  if (is_at_work) {
    process.clear_idle();
    process.clear_seconds_at_work();
  } else if (process.has_idle() && !process.has_seconds_at_work()) {
    process.set_seconds_at_work(record.latest().unchanged_s());  // It is in its first step.
  }
  // An idle rank may be the one that its peers wait for, so its place still matters.
  if (!process.has_idle() || process.idle()) return Rescale(open, v1::SOURCE_IDLE, wall_us);
  const double idle_us = static_cast<double>(wall_us) - process.seconds_at_work() * 1e6;
  const int64_t removed_us =
      idle_us > 0 ? std::min<int64_t>(std::llround(std::min(idle_us, 1e18)), wall_us) : 0;
  Shorten(open, removed_us, removed_us);
}

}  // namespace

std::vector<v1::Record> WithoutIdleTime(const std::vector<const v1::Record*>& records) {
  const auto is_ever_idle = [](const v1::Record* record) {
    return record->process().has_idle() ||
           std::ranges::any_of(record->spans(), &RecordSpan::has_idle_us);
  };
  if (std::ranges::none_of(records, is_ever_idle)) return {};
  // By first step and count: the least idle time, and how many ranks have just that span.
  std::map<std::pair<int64_t, int64_t>, std::pair<int64_t, size_t>> shared;
  std::vector<bool> is_stuck;
  bool is_loop = false;
  for (const v1::Record* record : records) {
    for (const RecordSpan& span : record->spans()) {
      auto& [least, ranks] = shared[{span.first_step(), span.steps()}];
      least = ranks++ == 0 ? IdleUs(span) : std::min(least, IdleUs(span));
    }
    const LoopWork loop_work(*record);
    is_loop = is_loop || IsTrainingLoop(*record, loop_work);
    is_stuck.push_back(record->process().idle() && loop_work.Has(record->latest().stack()) &&
                       record->latest().unchanged_s() > kLeastStuckSeconds);
  }
  const size_t read_count =
      records.size() - std::ranges::count_if(records, [](auto* each) { return IsSummary(*each); });
  std::vector<v1::Record> shortened;
  for (const v1::Record* record : records) {
    v1::Record& copy = shortened.emplace_back(*record);
    for (RecordSpan& span : *copy.mutable_spans()) {
      const auto [least, ranks] = shared[{span.first_step(), span.steps()}];
      Shorten(span, IdleUs(span), is_loop ? 0 : ranks == read_count ? least : IdleUs(span));
    }
    ShortenOpenSpan(copy, is_loop || is_stuck[shortened.size() - 1]);
  }
  return shortened;
}

}  // namespace npud::why
