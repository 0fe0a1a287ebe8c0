// The recorder's history, in memory that a job writes and npud copies when asked. The job can write
// anything there: a reader checks every index.
//
// The history is one timeline of spans that do not overlap: `coarse`, then `recent`, then the open
// span. A new version gets a new number, and npud goes on reading the older ones.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>

namespace npud::ipc {

// What a thread was doing. The numbers are those of v1::Activity.
enum class Activity : uint8_t {
  kUnknown,
  kPython,  // Running with the GIL.
  kNative,  // Running without it.
  kGarbageCollection,
  kGil,  // This and the rest are waits.
  kLock,
  kSleep,
  kFile,
  kInput,  // A socket, a pipe, a terminal or a child process.
  kPaging,
};

// Whose stack a sample is. The numbers are those of v1::Source.
enum class Source : uint8_t {
  kSteppingThread,
  kOtherThread,
  kGilHolder,  // While the stepping thread waits for the GIL.
  kWorker,     // A child process, while the stepping thread waits for input.
  kIdle,       // The stepping thread, while the process waits for work.
  // These have no stack. They are totals of the span that add up as samples do, and a reader that
  // does not know them skips them.
  kIdleTime,  // In `us`.
  kPrefill,   // This and the next have requests in `count`, and tokens in `us`.
  kDecode,
  kAttended,  // Tokens, in `us`.
};

// Of the stepping thread, but for throttling, stops and collections, which are the process's.
enum Counter : uint8_t {
  kCpuUs,
  kQueuedUs,
  kSystemUs,
  kThrottledUs,
  kStoppedUs,
  kGcUs,
  kCollections,
  kMinorFaults,
  kMajorFaults,
  kReadBytes,
  kWrittenBytes,
  kCounterCount,
};
using Counters = std::array<uint64_t, kCounterCount>;

// Equal samples of one span, added up.
struct Sample {
  uint16_t stack = 0;  // Its innermost node; 0 if there is none.
  Source source = Source::kSteppingThread;
  Activity activity = Activity::kUnknown;
  uint32_t count = 0;
  uint64_t us = 0;

  bool IsLike(const Sample& other) const {
    return stack == other.stack && source == other.source && activity == other.activity;
  }
  void Absorb(const Sample& other) {
    count += other.count;
    us += other.us;
  }
};

// A frame, below its caller's node.
struct StackNode {
  uint32_t parent = 0;  // Always less than its own index.
  uint32_t name = 0;    // These two are offsets in the text.
  uint32_t file = 0;
  uint32_t line = 0;

  bool operator==(const StackNode&) const = default;
};

// One step, or several in a row.
struct Span {
  int64_t first_step = 0;
  uint64_t steps = 0;
  int64_t end_ns = 0;  // CLOCK_MONOTONIC.
  uint64_t wall_us = 0;
  uint64_t resident_bytes = 0;
  uint64_t first_sample = 0;  // Of a recent span: counted from the job's start.
  uint32_t sample_count = 0;
  uint32_t is_captured = 0;  // A capture was in progress, which slows the job.
  Counters counters{};

  // Whether the two can be one span.
  bool Precedes(const Span& later) const {
    return first_step + static_cast<int64_t>(steps) == later.first_step &&
           is_captured == later.is_captured;
  }
  // The samples are the caller's to join.
  void Extend(const Span& later) {
    steps += later.steps;
    end_ns = later.end_ns;
    wall_us += later.wall_us;
    resident_bytes = std::max(resident_bytes, later.resident_bytes);
    is_captured |= later.is_captured;
    for (size_t i = 0; i < counters.size(); ++i) counters[i] += later.counters[i];
  }
};

struct CoarseSpan {
  static constexpr size_t kSamples = 128;

  Span span;
  uint64_t is_outlier = 0;  // One of the worst steps, which is not merged with others.
  Sample samples[kSamples];
};

struct Record {
  static constexpr uint32_t kVersion = 1;
  static constexpr size_t kRecentSpans = 8192;
  static constexpr size_t kSamples = 32768;
  static constexpr size_t kCoarseSpans = 192;
  static constexpr size_t kNodes = 32768;
  static constexpr size_t kTextBytes = 384 << 10;

  struct Header {
    uint32_t version = kVersion;
    uint32_t node_count = 0;  // With node 0, which is no frame.
    uint32_t text_bytes = 0;
    uint32_t coarse_count = 0;
    uint64_t first_recent = 0;  // These three count from the job's start; the arrays are rings.
    uint64_t end_recent = 0;
    uint64_t end_sample = 0;
    int64_t started_ns = 0;
    Span open;                // The steps since the last span, and the step in progress.
    Sample latest;            // Of the stepping thread. `us` is how long it has been so.
    uint64_t has_failed = 0;  // The recorder has turned itself off.
    char limitation[256]{};   // Why it has, or why there are no stacks.
  };

  // Written when Python exits in order. An engine's fatal error is written as it is raised.
  struct Exit {
    uint32_t has_begun = 0;
    char error[2044]{};  // An exception on one line, then its frames, innermost first.
  };

  std::atomic<uint64_t> sequence{0};  // Odd while the recorder writes.
  Header header;
  Exit exit;
  // These are left uninitialised, so that they take memory only as they fill.
  union {
    CoarseSpan coarse[kCoarseSpans];
  };
  union {
    Span recent[kRecentSpans];
  };
  union {
    Sample samples[kSamples];
  };
  union {
    StackNode nodes[kNodes];
  };
  char text[kTextBytes];  // Strings that each end with a zero byte.

  Record() {}  // NOLINT(modernize-use-equals-default)
};

}  // namespace npud::ipc
