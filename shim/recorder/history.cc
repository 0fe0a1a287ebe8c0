#include "shim/recorder/history.h"

#include <algorithm>

namespace npud::shim {
namespace {

using ipc::CoarseSpan;
using ipc::Sample;
using ipc::Span;

constexpr uint64_t kSamplesSearched = 128;
// A step of hours must leave room for the steps before it.
constexpr uint64_t kMaxSamplesOfASpan = ipc::Record::kSamples / 4;
constexpr double kOutlierRatio = 3;
constexpr double kLeastOutlierUs = 200'000;

// When it is full, the lesser half loses its stacks and keeps its time.
void AddCoarse(CoarseSpan& coarse, const Sample& sample) {
  uint32_t& count = coarse.span.sample_count;
  const std::span used(coarse.samples, count);
  if (const auto like = std::ranges::find_if(used, [&](auto& each) { return each.IsLike(sample); });
      like != used.end()) {
    return like->Absorb(sample);
  }
  if (count < CoarseSpan::kSamples) {
    coarse.samples[count++] = sample;
    return;
  }
  std::ranges::sort(used, std::greater(), &Sample::us);
  count /= 2;
  for (Sample lesser : used.subspan(count)) {
    lesser.stack = 0;
    AddCoarse(coarse, lesser);
  }
  AddCoarse(coarse, sample);
}

}  // namespace

void History::AddTime(uint64_t us, const ipc::Counters& growth, bool is_captured) {
  current_.Extend({.end_ns = current_.end_ns + static_cast<int64_t>(us) * 1000,
                   .wall_us = us,
                   .resident_bytes = record_.header.open.resident_bytes,
                   .is_captured = is_captured,
                   .counters = growth});
  // A long step does not share its span with the short ones before it.
  if (current_.wall_us >= kLeastSpanUs) CloseFinishedSteps();
  Span& open = record_.header.open;
  const uint64_t resident_bytes = open.resident_bytes;
  open = finished_;
  open.Extend(current_);
  open.resident_bytes = resident_bytes;
  open.sample_count += current_.sample_count;
}

Sample History::AddSample(std::span<const Frame> frames, ipc::Source source, ipc::Activity activity,
                          uint64_t us) {
  auto stack = stacks_.Add(frames);
  if (!stack) {
    CompactStacks();
    stack = stacks_.Add(frames);
  }
  const Sample sample{stack.value_or(0), source, activity, 1, us};
  Store(sample);
  return sample;
}

void History::AddTotal(ipc::Source source, uint64_t count, uint64_t amount) {
  if (amount > 0) Store({.source = source, .count = static_cast<uint32_t>(count), .us = amount});
}

void History::Store(const Sample& sample) {
  ipc::Record::Header& header = record_.header;
  for (uint64_t back = 1; back <= std::min<uint64_t>(current_.sample_count, kSamplesSearched);
       ++back) {
    if (Sample& known = SampleAt(header.end_sample - back); known.IsLike(sample)) {
      return known.Absorb(sample);
    }
  }
  if (current_.sample_count == kMaxSamplesOfASpan) {
    // Every second one goes, and the others stand for twice as much.
    for (uint64_t i = 0; i < kMaxSamplesOfASpan / 2; ++i) {
      Sample kept = SampleAt(current_.first_sample + 2 * i);
      const Sample& dropped = SampleAt(current_.first_sample + 2 * i + 1);
      if (dropped.source == kept.source) kept.Absorb(dropped);
      SampleAt(current_.first_sample + i) = kept;
    }
    current_.sample_count /= 2;
    header.end_sample -= current_.sample_count;
  }
  while (header.first_recent < header.end_recent &&
         header.end_sample -
                 record_.recent[header.first_recent % ipc::Record::kRecentSpans].first_sample >=
             ipc::Record::kSamples) {
    RetireOldest();
  }
  SampleAt(header.end_sample++) = sample;
  ++current_.sample_count;
  header.open.sample_count = finished_.sample_count + current_.sample_count;
}

void History::EndSteps(uint64_t count, int64_t end_ns) {
  current_.steps = count;
  current_.end_ns = end_ns;
  finished_.Extend(current_);
  finished_.sample_count += current_.sample_count;
  current_ = {.end_ns = end_ns, .first_sample = record_.header.end_sample};
  if (finished_.wall_us >= kLeastSpanUs) CloseFinishedSteps();
  AddTime(0, {}, false);
}

void History::Renumber(int64_t step) {
  CloseFinishedSteps();
  record_.header.open.first_step = finished_.first_step = step;
}

void History::CloseFinishedSteps() {
  if (finished_.steps == 0) return;
  ipc::Record::Header& header = record_.header;
  if (header.end_recent - header.first_recent == ipc::Record::kRecentSpans) RetireOldest();
  record_.recent[header.end_recent % ipc::Record::kRecentSpans] = finished_;
  ++header.end_recent;
  finished_ = {.first_step = finished_.first_step + static_cast<int64_t>(finished_.steps),
               .first_sample = current_.first_sample};
}

void History::RetireOldest() {
  ipc::Record::Header& header = record_.header;
  const Span& span = record_.recent[header.first_recent % ipc::Record::kRecentSpans];
  uint64_t work_us = span.wall_us;
  for (uint32_t i = 0; i < span.sample_count; ++i) {
    const Sample& sample = SampleAt(span.first_sample + i);
    if (sample.source == ipc::Source::kIdleTime) work_us -= std::min(work_us, sample.us);
  }
  const double step_us = static_cast<double>(work_us) / static_cast<double>(span.steps);
  // The first steps hold the job's start-up, so they are kept apart and teach nothing.
  const bool is_outlier =
      header.first_recent < 3 ||
      (usual_step_us_ > 0 && step_us > kOutlierRatio * usual_step_us_ && step_us > kLeastOutlierUs);
  if (header.first_recent >= 3) {
    usual_step_us_ =
        usual_step_us_ == 0
            ? step_us
            : 0.98 * usual_step_us_ + 0.02 * std::min(step_us, kOutlierRatio * usual_step_us_);
    retired_us_ += span.wall_us;
  }
  CoarseSpan* last = header.coarse_count > 0 ? &record_.coarse[header.coarse_count - 1] : nullptr;
  if (last != nullptr && !is_outlier && last->is_outlier == 0 && last->span.Precedes(span) &&
      last->span.wall_us < std::max<uint64_t>(retired_us_ / ipc::Record::kCoarseSpans, 2'000'000)) {
    last->span.Extend(span);
  } else {
    if (header.coarse_count == ipc::Record::kCoarseSpans) MakeCoarseRoom();
    last = &record_.coarse[header.coarse_count++];
    last->span = span;
    last->span.sample_count = 0;
    last->is_outlier = is_outlier ? 1 : 0;
  }
  for (uint32_t i = 0; i < span.sample_count; ++i)
    AddCoarse(*last, SampleAt(span.first_sample + i));
  ++header.first_recent;
}

void History::MakeCoarseRoom() {
  const std::span coarse(record_.coarse, record_.header.coarse_count);
  const auto rank = [](const CoarseSpan& each) {
    return std::pair(each.is_outlier == 0, each.span.wall_us);
  };
  while (std::ranges::count(coarse, 1, &CoarseSpan::is_outlier) > kMaxOutliers) {
    std::ranges::min_element(coarse, {}, rank)->is_outlier = 0;
  }
  // The shortest pair is merged, and by choice one of ordinary steps.
  const auto cost = [&](size_t i) {
    const CoarseSpan& first = coarse[i];
    const CoarseSpan& second = coarse[i + 1];
    return std::tuple(first.is_outlier + second.is_outlier, !first.span.Precedes(second.span),
                      first.span.wall_us + second.span.wall_us);
  };
  size_t best = 0;
  for (size_t i = 1; i + 1 < coarse.size(); ++i) {
    if (cost(i) < cost(best)) best = i;
  }
  const CoarseSpan& merged = coarse[best + 1];
  coarse[best].span.Extend(merged.span);
  for (const Sample& sample : std::span(merged.samples, merged.span.sample_count)) {
    AddCoarse(coarse[best], sample);
  }
  std::shift_left(coarse.begin() + static_cast<ptrdiff_t>(best) + 1, coarse.end(), 1);
  --record_.header.coarse_count;
}

void History::CompactStacks() {
  ipc::Record::Header& header = record_.header;
  const uint64_t first_sample =
      header.first_recent < header.end_recent
          ? record_.recent[header.first_recent % ipc::Record::kRecentSpans].first_sample
          : finished_.first_sample;
  std::vector<Sample*> samples;
  for (uint64_t i = header.end_sample; i > first_sample; --i) samples.push_back(&SampleAt(i - 1));
  for (CoarseSpan& coarse : std::span(record_.coarse, header.coarse_count)) {
    for (Sample& sample : std::span(coarse.samples, coarse.span.sample_count))
      samples.push_back(&sample);
  }
  // The longest times keep their stacks first.
  std::ranges::stable_sort(samples, std::greater(), [](Sample* each) { return each->us; });
  samples.insert(samples.begin(), &header.latest);
  stacks_.Compact(samples);
}

}  // namespace npud::shim
