#include "daemon/records/record_reader.h"

#include <absl/container/flat_hash_map.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <cstring>
#include <span>
#include <thread>

#include "common/base/text.h"
#include "ipc/record.h"

namespace npud {
namespace {

using ipc::Sample;
using Layout = ipc::Record;

constexpr int kCopyAttempts = 4;
// These keep what is sent for a step under 1 KB.
constexpr size_t kMaxSentSamples = 80;
constexpr size_t kMaxRecordTextBytes = 1200;
constexpr uint64_t kMaxRecordNumber = uint64_t{1} << 48;
constexpr uint64_t kLeastHangUs = 5'000'000;

int64_t Bounded(uint64_t number) {
  return static_cast<int64_t>(std::min(number, kMaxRecordNumber));
}

std::string BoundedString(const char* text, size_t most) {
  return ValidUtf8({text, strnlen(text, most)});
}

template <typename T>
bool CopyPart(int memory, size_t offset, T* part, size_t count = 1) {
  const size_t bytes = count * sizeof(T);
  return pread(memory, part, bytes, static_cast<off_t>(offset)) == static_cast<ssize_t>(bytes);
}

// Only what is in use, since most of a short job's record is not.
bool CopyOnce(int memory, Layout& copy) {
  Layout::Header& header = copy.header;
  if (!CopyPart(memory, offsetof(Layout, header), &header) || header.version != Layout::kVersion) {
    return false;
  }
  header.node_count = std::min<size_t>(header.node_count, Layout::kNodes);
  header.text_bytes = std::min<size_t>(header.text_bytes, Layout::kTextBytes);
  header.coarse_count = std::min<size_t>(header.coarse_count, Layout::kCoarseSpans);
  return CopyPart(memory, offsetof(Layout, coarse), copy.coarse, header.coarse_count) &&
         CopyPart(memory, offsetof(Layout, recent), copy.recent,
                  std::min(header.end_recent, Layout::kRecentSpans)) &&
         CopyPart(memory, offsetof(Layout, samples), copy.samples,
                  std::min(header.end_sample, Layout::kSamples)) &&
         CopyPart(memory, offsetof(Layout, nodes), copy.nodes, header.node_count) &&
         CopyPart(memory, offsetof(Layout, text), copy.text, header.text_bytes);
}

// A recorder that was killed or stopped as it wrote never ends its write, so the last copy counts.
bool Copy(int memory, Layout& copy) {
  for (int attempt = 0; attempt < kCopyAttempts; ++attempt) {
    uint64_t before = 0;
    uint64_t after = 0;
    if (!CopyPart(memory, 0, &before) || !CopyOnce(memory, copy) || !CopyPart(memory, 0, &after)) {
      return false;
    }
    if (before == after && before % 2 == 0) break;
    std::this_thread::yield();
  }
  return true;
}

struct SpanCopy {
  ipc::Span span;
  std::vector<Sample> samples;

  double step_us() const {
    uint64_t work_us = span.wall_us;
    for (const Sample& sample : samples) {
      if (sample.source == ipc::Source::kIdleTime) work_us -= std::min(work_us, sample.us);
    }
    return static_cast<double>(work_us) / static_cast<double>(span.steps);
  }
};

SpanCopy Checked(ipc::Span span, std::vector<Sample> samples) {
  span.first_step = Bounded(span.first_step);
  span.steps = Bounded(span.steps);
  span.wall_us = Bounded(span.wall_us);
  for (uint64_t& counter : span.counters) counter = Bounded(counter);
  std::erase_if(samples, [](const Sample& each) {
    return each.source > ipc::Source::kAttended || each.activity > ipc::Activity::kPaging;
  });
  for (Sample& sample : samples) sample.us = Bounded(sample.us);
  return {span, std::move(samples)};
}

// No sample is taken twice, so spans that overlap cannot multiply the work.
SpanCopy FromRing(const Layout& copy, const ipc::Span& span, uint64_t& next_sample) {
  const uint64_t end = copy.header.end_sample;
  next_sample = std::min(
      std::max({next_sample, span.first_sample, end - std::min(end, Layout::kSamples)}), end);
  std::vector<Sample> samples(std::min<uint64_t>(span.sample_count, end - next_sample));
  for (Sample& sample : samples) sample = copy.samples[next_sample++ % Layout::kSamples];
  return Checked(span, std::move(samples));
}

std::vector<SpanCopy> Timeline(const Layout& copy, uint64_t& next_sample) {
  const Layout::Header& header = copy.header;
  std::vector<SpanCopy> spans;
  for (const ipc::CoarseSpan& each : std::span(copy.coarse, header.coarse_count)) {
    const size_t count = std::min<size_t>(each.span.sample_count, ipc::CoarseSpan::kSamples);
    spans.push_back(Checked(each.span, {each.samples, each.samples + count}));
  }
  const uint64_t oldest = header.end_recent - std::min(header.end_recent, Layout::kRecentSpans);
  for (uint64_t i = std::max(header.first_recent, oldest); i < header.end_recent; ++i) {
    spans.push_back(FromRing(copy, copy.recent[i % Layout::kRecentSpans], next_sample));
  }
  std::erase_if(spans, [](const SpanCopy& each) { return each.span.steps == 0; });
  return spans;
}

// The newest half stays as it is, and so do the first steps and the worst ones.
void Thin(std::vector<SpanCopy>& spans, size_t most) {
  if (spans.size() <= most) return;
  const size_t older = spans.size() - most / 2;
  std::vector<double> lengths;
  for (size_t i = 0; i < older; ++i) lengths.push_back(spans[i].step_us());
  std::ranges::sort(lengths);
  const double worst_us = std::max(2 * lengths[older / 2], lengths[older - 1 - most / 8]);
  const auto stays_apart = [&](size_t i) {
    return i < 3 || i >= older || spans[i].step_us() > worst_us;
  };
  const size_t group = older / (most / 4) + 1;
  std::vector<SpanCopy> thinned;
  bool is_open = false;
  for (size_t i = 0; i < spans.size(); ++i) {
    const bool is_apart = stays_apart(i);
    if (is_open && !is_apart && i % group != 0 && thinned.back().span.Precedes(spans[i].span)) {
      thinned.back().span.Extend(spans[i].span);
      std::ranges::copy(spans[i].samples, std::back_inserter(thinned.back().samples));
    } else {
      thinned.push_back(std::move(spans[i]));
    }
    is_open = !is_apart;
  }
  spans = std::move(thinned);
}

void JoinEqual(std::vector<Sample>& samples) {
  std::ranges::sort(samples, {}, [](const Sample& each) {
    return std::tuple(each.stack, each.source, each.activity);
  });
  size_t count = 0;
  for (const Sample& sample : samples) {
    if (count > 0 && samples[count - 1].IsLike(sample)) {
      samples[count - 1].Absorb(sample);
    } else {
      samples[count++] = sample;
    }
  }
  samples.resize(count);
}

// Returns whether it is a total, and no sample.
bool WriteTotal(const Sample& total, v1::Record::Span& out) {
  const int64_t amount = Bounded(total.us);
  if (total.source == ipc::Source::kIdleTime) {
    out.set_idle_us(amount);
  } else if (total.source == ipc::Source::kPrefill) {
    out.set_prefill_requests(total.count);
    out.set_prefill_tokens(amount);
  } else if (total.source == ipc::Source::kDecode) {
    out.set_decode_requests(total.count);
    out.set_decode_tokens(amount);
  } else if (total.source == ipc::Source::kAttended) {
    out.set_attended_tokens(amount);
  }
  return total.source > ipc::Source::kIdle;
}

// Sends only the frames and texts that are used.
class RecordWriter {
 public:
  RecordWriter(const Layout& copy, v1::Record& record)
      : copy_(copy), record_(record), stacks_(copy.header.node_count) {}

  int32_t Stack(uint32_t node) {
    std::vector<uint32_t> path;
    for (; node != 0 && node < stacks_.size() && stacks_[node] == 0;) {
      path.push_back(node);
      node = copy_.nodes[node].parent < node ? copy_.nodes[node].parent : 0;
    }
    int32_t stack = node < stacks_.size() ? stacks_[node] : 0;
    for (auto each = path.rbegin(); each != path.rend(); ++each) {
      const ipc::StackNode& frame = copy_.nodes[*each];
      for (const int32_t number : {stack, Text(frame.name), Text(frame.file),
                                   static_cast<int32_t>(frame.line & INT32_MAX)}) {
        record_.add_frames(number);
      }
      stack = stacks_[*each] = record_.frames_size() / 4;
    }
    return stack;
  }

  // Since the recorder started.
  int64_t Microseconds(int64_t ns) const {
    const int64_t start_ns = std::max<int64_t>(copy_.header.started_ns, 0);
    return Bounded((std::max(ns, start_ns) - start_ns) / 1000);
  }

  void Write(SpanCopy copy, size_t most_samples, v1::Record::Span& out) {
    auto& [span, samples] = copy;
    JoinEqual(samples);
    std::erase_if(samples, [&](const Sample& sample) { return WriteTotal(sample, out); });
    if (samples.size() > most_samples) {
      std::ranges::sort(samples, std::greater(), &Sample::us);
      for (Sample& lesser : std::span(samples).subspan(most_samples)) lesser.stack = 0;
      JoinEqual(samples);
    }
    out.mutable_samples()->Reserve(static_cast<int>(4 * samples.size()));
    for (const Sample& sample : samples) {
      out.add_samples(Stack(sample.stack));
      out.add_samples(16 * static_cast<int64_t>(sample.source) +
                      static_cast<int64_t>(sample.activity));
      out.add_samples(sample.count);
      out.add_samples(Bounded(sample.us));
    }
    out.set_first_step(span.first_step);
    out.set_steps(Bounded(span.steps));
    out.set_end_us(Microseconds(span.end_ns));
    out.set_wall_us(Bounded(span.wall_us));
    out.set_resident_kb(Bounded(span.resident_bytes >> 10));
    if (span.is_captured != 0) out.set_captured(true);
    using Out = v1::Record::Span;
    static constexpr void (Out::*kSetters[ipc::kCounterCount])(int64_t) = {
        &Out::set_cpu_us,       &Out::set_queued_us,    &Out::set_system_us,
        &Out::set_throttled_us, &Out::set_stopped_us,   &Out::set_gc_us,
        &Out::set_collections,  &Out::set_minor_faults, &Out::set_major_faults,
        &Out::set_read_bytes,   &Out::set_written_bytes};
    for (size_t i = 0; i < span.counters.size(); ++i) {
      const auto set = kSetters[i];  // Inside the call, GCC 12's bounds check misreads the index.
      if (span.counters[i] != 0) (out.*set)(Bounded(span.counters[i]));
    }
  }

 private:
  // Only the start of a string counts, so that the texts cannot add up to more than there is.
  int32_t Text(uint32_t offset) {
    const size_t size = copy_.header.text_bytes;
    if (offset >= size || (offset > 0 && copy_.text[offset - 1] != '\0')) offset = size;
    const auto [known, is_new] = texts_.try_emplace(offset, record_.texts_size());
    if (is_new)
      record_.add_texts(
          BoundedString(copy_.text + offset, std::min(size - offset, kMaxRecordTextBytes)));
    return known->second;
  }

  const Layout& copy_;
  v1::Record& record_;
  std::vector<int32_t> stacks_;  // By node.
  absl::flat_hash_map<uint32_t, int32_t> texts_;
};

}  // namespace

void ReadRecord(int memory, const v1::GetRecordsRequest& request, Time now, v1::Record& record) {
  const auto copy = std::make_unique<Layout>();
  if (!Copy(memory, *copy)) {
    record.set_error("its record has a format version that this npud cannot read; upgrade npud");
    return;
  }
  const Layout::Header& header = copy->header;
  const std::string limitation = BoundedString(header.limitation, sizeof header.limitation);
  if (header.has_failed != 0) {
    record.set_error("its recorder has failed and turned itself off (" + limitation + ")");
    return;
  }
  if (!limitation.empty()) record.set_limitation(limitation);
  RecordWriter writer(*copy, record);
  const int64_t sampled_us = writer.Microseconds(header.open.end_ns);
  const int64_t age_us = std::max(writer.Microseconds(now.time_since_epoch().count()), sampled_us);
  record.set_age_us(age_us);

  uint64_t next_sample = 0;
  std::vector<SpanCopy> spans = Timeline(*copy, next_sample);
  if (request.has_last_s()) {
    std::erase_if(spans, [&](const SpanCopy& each) {
      return static_cast<double>(age_us - writer.Microseconds(each.span.end_ns)) >
             request.last_s() * 1e6;
    });
  }
  Thin(spans, std::max(request.max_spans(), 64));
  // A caller that asks for a short time wants all of its detail.
  const size_t most_samples = request.has_last_s() ? SIZE_MAX : kMaxSentSamples;
  for (SpanCopy& span : spans) writer.Write(std::move(span), most_samples, *record.add_spans());
  writer.Write(FromRing(*copy, header.open, next_sample), most_samples, *record.mutable_open());

  v1::Record::Latest& latest = *record.mutable_latest();
  latest.set_stack(writer.Stack(header.latest.stack));
  if (header.latest.activity <= ipc::Activity::kPaging) {
    latest.set_activity(static_cast<v1::Activity>(header.latest.activity));
  }
  latest.set_unchanged_s(static_cast<double>(Bounded(header.latest.us)) / 1e6);
  latest.set_age_s(static_cast<double>(age_us - sampled_us) / 1e6);
}

v1::Record::Ending ReadExit(int memory) {
  v1::Record::Ending ending;
  Layout::Exit exit;
  if (!CopyPart(memory, offsetof(Layout, exit), &exit)) return ending;
  ending.set_orderly(exit.has_begun != 0);
  const std::string error = BoundedString(exit.error, sizeof exit.error);
  for (const auto line : absl::StrSplit(error, '\n', absl::SkipEmpty())) {
    *(ending.has_exception() ? ending.add_frames() : ending.mutable_exception()) =
        std::string(line);
  }
  return ending;
}

bool SeemsToHang(int memory) {
  Layout::Header header;
  return CopyPart(memory, offsetof(Layout, header), &header) && header.latest.us >= kLeastHangUs &&
         header.latest.activity != ipc::Activity::kPython;
}

}  // namespace npud
