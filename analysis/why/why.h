// Says why a job is slow, hung or dead, from its ranks' records. docs/why.md has the method.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "npud/v1/npud.pb.h"

namespace npud::why {

enum class Cause {
  kDataLoader,
  kGarbageCollection,
  kCpuContention,
  kGilContention,
  kStorage,
  kCompilation,
  kMemory,
  kHostCode,
  kCompute,
  kImbalance,
  kPipelineStage,
  kNetwork,
  kCollectiveMismatch,
  kRankStopped,
  kRankDied,
  kUnknown,
};
enum class JobState { kHealthy, kSlow, kHung, kIdle, kEnded };

// As in the JSON.
const char* NameOf(Cause cause);
const char* NameOf(JobState state);

struct StepRange {
  int64_t first = 0;
  int64_t end = 0;  // Not in the range.

  bool operator==(const StepRange&) const = default;
};
// In order, with no overlap.
using StepSet = std::vector<StepRange>;
int64_t CountSteps(const StepSet& steps);

// Time by stack, in the steps in question and as it would usually be. Parents precede children.
struct FlameNode {
  size_t parent = 0;  // Node 0 is the root.
  std::string frame;
  double seconds = 0;
  double usual_seconds = 0;
};

struct Finding {
  Cause cause = Cause::kUnknown;
  std::vector<int64_t> ranks;          // Empty if all are alike, or take turns.
  std::vector<int64_t> similar_ranks;  // Their records were not read, but their summaries agree.
  StepSet steps;
  double lost_s = 0;
  double began_s_ago = 0;
  std::vector<std::string> where;  // "function (file:line)", innermost first.
  std::string summary;
  std::string evidence;
  std::string remedy;
  bool needs_capture = false;  // The hosts are not the cause, or cannot show it.
  std::vector<FlameNode> flames;
  std::string role;  // These two are those of `ranks`.
  std::string group;
  bool is_wait_for_process = false;  // The cause may lie in another of the job's roles.
  bool has_stopped_the_job = false;  // It is a hang or a death.
};

// Rows are ranks, and columns are steps. A value is the time for each step that the rank did not
// spend waiting for others.
struct HeatMap {
  std::vector<int64_t> ranks;
  StepSet columns;
  std::vector<double> step_seconds;
  std::vector<std::vector<std::optional<double>>> busy_seconds;
};

struct Answer {
  std::string job;
  JobState state = JobState::kIdle;
  std::string headline;           // It also says what could not be judged.
  std::vector<Finding> findings;  // A hang or a death first, and then the most costly.
  std::vector<std::string> notes;
  std::vector<int64_t> ranks;
  std::vector<int64_t> missing_ranks;  // No host that was asked has their record.
  bool is_earlier_run = false;
  HeatMap heat_map;
  std::vector<FlameNode> flames;  // Of the steps that were judged, on all ranks.
  // A job that has roles or groups has a part for each pair. Their findings are the whole's.
  std::vector<Answer> parts;
  std::string role;  // These two are of a part.
  std::string group;
};

struct Options {
  double last_s = 600;  // Older steps serve only as the job's past.
  bool with_pictures = false;
  v1::Selector selector;  // Only its roles are used.
  // Gets each run's records before they are judged, and may replace summaries with full records.
  // Those have to last until its next call.
  std::function<void(std::vector<const v1::Record*>&)> read_in_full;
};

// Running jobs come first. A job that was restarted under its old key has an answer for each run.
// The records may hold anything.
std::vector<Answer> Explain(const std::vector<const v1::Record*>& records, const Options& options);

// Of running ranks that are peers: the one that the others have lately waited for, if that is
// clear.
std::optional<int64_t> WaitedFor(const std::vector<const v1::Record*>& records);

}  // namespace npud::why
