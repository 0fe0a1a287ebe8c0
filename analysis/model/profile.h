// One rank's capture, whatever wrote it.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

namespace npud::analysis {

using Json = nlohmann::json;
using Ns = int64_t;
using Name = uint32_t;  // 0 is the empty name.

inline double ToMicroseconds(Ns time) { return static_cast<double>(time) / 1000; }

// For the user: it names the file and the cause.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

class StringPool {
 public:
  StringPool() { Intern(""); }
  StringPool(StringPool&&) = default;
  StringPool& operator=(StringPool&&) = default;

  Name Intern(std::string_view text);
  const std::string& operator[](Name name) const { return texts_[name]; }
  size_t size() const { return texts_.size(); }

 private:
  std::deque<std::string> texts_;
  absl::flat_hash_map<std::string_view, Name> ids_;
};

enum class Platform { kCpu, kGpu, kNpu };

enum class Kind : uint8_t {
  // On the host.
  kOperator,
  kAnnotation,  // A range that the job or the framework has named.
  kModule,
  kRuntime,  // A call into CUDA or CANN.
  kGarbageCollection,
  // On the device; gloo's collectives count as such.
  kKernel,
  kCopy,
  kCollective,
  kLinkTask,  // A part of a collective.
};

// What many spans have in common.
struct Detail {
  Name shape = 0;
  Name type = 0;   // A kernel's operator type; a link task's transport.
  Name unit = 0;   // A kernel's core; a link task's link.
  Name group = 0;  // Of a collective or a link task.
  int64_t bytes = 0;
  bool uses_cube = false;

  bool operator==(const Detail&) const = default;
  template <typename Hash>
  friend Hash AbslHashValue(Hash hash, const Detail& each) {
    return Hash::combine(std::move(hash), each.shape, each.type, each.unit, each.group, each.bytes);
  }
};

inline constexpr int32_t kNoStep = -1;

// 40 bytes: a large timeline has ten million.
struct Span {
  Ns start = 0;
  Ns end = 0;
  Ns launched = 0;  // When the host asked for it; 0 if that is not known.
  Name name = 0;
  uint32_t detail = 0;
  int32_t step = kNoStep;
  uint16_t track = 0;  // Its thread or stream.
  Kind kind = Kind::kOperator;
  uint8_t device = 0;

  double us() const { return ToMicroseconds(end - start); }
};

struct StepRange {
  int32_t step = kNoStep;
  Ns start = 0;
  Ns end = 0;
};

// In microseconds, as in step_trace_time.csv.
struct StepTimes {
  int32_t step = kNoStep;
  double computing = 0;
  double exposed = 0;  // Communication with no computing beside it.
  double overlapped = 0;
  double communication = 0;
  double free = 0;
  double stage = 0;
  double bubble = 0;
  double exposed_less_receive = 0;
  double preparing = 0;

  double total() const { return computing + exposed + free; }
};

struct StepColumn {
  const char* heading;
  const char* sql_name;
  double StepTimes::*field;
};

inline constexpr StepColumn kStepColumns[] = {
    {"Computing", "computing", &StepTimes::computing},
    {"Communication(Not Overlapped)", "communication_not_overlapped", &StepTimes::exposed},
    {"Overlapped", "overlapped", &StepTimes::overlapped},
    {"Communication", "communication", &StepTimes::communication},
    {"Free", "free", &StepTimes::free},
    {"Stage", "stage", &StepTimes::stage},
    {"Bubble", "bubble", &StepTimes::bubble},
    {"Communication(Not Overlapped and Exclude Receive)",
     "communication_not_overlapped_and_exclude_receive", &StepTimes::exposed_less_receive},
    {"Preparing", "preparing", &StepTimes::preparing}};

// What an Ascend kernel's counters say. Each ratio is the share of its time that a unit was busy.
struct KernelCounters {
  double cube_mac = 0;
  double cube_load = 0;
  double cube_store = 0;
  double vector = 0;
  double vector_load = 0;
  double vector_store = 0;
  int64_t blocks = 0;
  bool is_dynamic = false;
};
// By the vendor's name, in a table and in a database.
inline constexpr std::pair<const char*, double KernelCounters::*> kCounterColumns[] = {
    {"aic_mac_ratio", &KernelCounters::cube_mac},
    {"aic_mte2_ratio", &KernelCounters::cube_load},
    {"aic_fixpipe_ratio", &KernelCounters::cube_store},
    {"aiv_vec_ratio", &KernelCounters::vector},
    {"aiv_mte2_ratio", &KernelCounters::vector_load},
    {"aiv_mte3_ratio", &KernelCounters::vector_store}};

struct Allocation {
  Ns time = 0;
  int64_t bytes = 0;
};

// What stays of a profile once its spans have been let go.
struct RankFacts {
  std::string path;
  int64_t rank = -1;
  bool is_rank_guessed = false;  // From the order of the files' names.
  std::string engine;  // Where several engines have ranks of the same numbers: this one's, and
  int64_t rank_in_engine = 0;  // its number there.
  std::string host;
  std::string job;       // As the shim has noted it.
  Ns began_unix_ns = 0;  // 0 if the trace does not tell.
  Platform platform = Platform::kCpu;
  Json metadata = Json::object();         // profiler_metadata.json; Kineto's distributedInfo.
  Json communication = Json::object();    // In the form of communication.json.
  Json matrix = Json::object();           // In the form of communication_matrix.json.
  std::vector<StepTimes> reported_steps;  // The vendor's own.
  std::optional<int64_t> peak_allocated_bytes;
  std::optional<int64_t> peak_reserved_bytes;
  std::optional<int64_t> peak_process_bytes;  // With what CANN holds beside the framework.
  bool has_database = false;
  bool lacks_kernels = false;  // It has their launches.
  // A jump of the wall clock stretches or shrinks every time in a capture. The shim marks it.
  bool has_clock_jump = false;
  std::vector<std::string> notes;  // What is missing, and what it would have added.
};

struct Profile : RankFacts {
  const std::string& NameOf(const Span& span) const { return names[span.name]; }
  const Detail& DetailOf(const Span& span) const { return details[span.detail]; }
  // Visits the spans in which the platform is at work, in the order of their starts. On the CPU,
  // the operators are the computing.
  void ForEachWorkSpan(const std::function<void(const Span&)>& visit) const;
  // Whether that operator or kernel communicates, or waits for other ranks.
  bool Communicates(const Span& span) const {
    return span.name < communicates.size() && communicates[span.name];
  }
  // The step that the host was in, or kNoStep. `until_next` gives it the gap after it too.
  int32_t StepAt(Ns time, bool until_next = false) const;
  uint32_t Intern(const Detail& detail);
  // Sorts the spans, outer ones first, and gives each device span its step. `more_communication`
  // is as for IsCommunication.
  void Finish(const std::vector<std::string>& more_communication = {});
  // Leaves out all but that step. An Error if it has none such.
  void KeepStep(int32_t step);

  StringPool names;
  std::vector<Detail> details{1};
  absl::flat_hash_map<Detail, uint32_t> detail_ids{{Detail{}, 0}};
  std::deque<Span> on_host;
  std::deque<Span> on_device;
  std::deque<Span> functions;      // Python's, but for the shortest.
  std::vector<bool> communicates;  // By name.
  std::vector<StepRange> steps;
  std::optional<uint16_t> stepping_track;
  // Of the first kernel that has each Detail.
  absl::flat_hash_map<uint32_t, KernelCounters> counters;
  int64_t cube_cores = 0;  // These two are 0 if the capture does not tell.
  int64_t vector_cores = 0;
  std::deque<Allocation> allocations;
  std::vector<std::pair<Ns, double>> core_mhz;
  std::optional<uint16_t> backward_track;
  std::vector<int64_t> track_ids;  // A database's own number for each track.
  Ns epoch = 0;                    // Add it to a time to get one since 1970.
};

// Profilers write most events in order, and then this takes one pass.
template <typename Items, typename Less = std::less<>>
void SortIfNeeded(Items& items, Less less = {}) {
  constexpr size_t kMostToMerge = 1'000'000;
  if (std::is_sorted(items.begin(), items.end(), less)) return;
  // Merging is quicker for sorted runs, but takes half as much memory again.
  items.size() <= kMostToMerge ? std::stable_sort(items.begin(), items.end(), less)
                               : std::sort(items.begin(), items.end(), less);
}

// Leaves out all but that step's times and communication.
void KeepReportedStep(int32_t step, RankFacts& facts);

const char* PlatformName(Platform platform);

// These ignore letter case; `parts` is in lower case.
bool ContainsAny(std::string_view text, std::initializer_list<std::string_view> parts);
bool StartsWithAny(std::string_view text, std::initializer_list<std::string_view> parts);

// A member's value, or an empty one if it is absent or of another type.
const Json& Member(const Json& object, const std::string& key);
double NumberIn(const Json& object, const std::string& key);
std::string TextIn(const Json& object, const std::string& key);

}  // namespace npud::analysis
