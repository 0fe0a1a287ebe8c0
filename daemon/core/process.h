// What the core knows of the world, and the interfaces through which adapters supply it.
#pragma once

#include <absl/status/status.h>
#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/api/step_sizes.h"
#include "common/base/unique_fd.h"
#include "common/request/option_set.h"
#include "npud/v1/npud.pb.h"

namespace npud {

using Time = std::chrono::steady_clock::time_point;

// The machine that npud runs on. Tests supply a fake.
class Host {
 public:
  struct ProcessEntry {
    int64_t parent = 0;
    uid_t uid = 0;
  };

  virtual ~Host() = default;
  virtual std::string Name() const = 0;
  virtual Time Now() const = 0;
  virtual int64_t NowUnixMs() const = 0;
  // Nothing if the process has exited.
  virtual std::optional<ProcessEntry> FindProcess(int64_t pid) const = 0;
};

// Who is asking, as established by the kernel or a certificate.
struct Caller {
  std::string name;
  uid_t uid = 0;
  bool sees_all_jobs = false;

  bool Sees(uid_t owner) const { return sees_all_jobs || owner == uid; }
  bool operator==(const Caller&) const = default;
};

// What the site allows.
struct Policy {
  size_t max_processes_per_user = 8192;
  std::vector<std::string> output_roots;  // Empty means anywhere.
};

// A process repeats this in its reports, so that a restarted daemon can rebuild the capture.
struct Origin {
  int64_t rank_count = 0;  // On this host.
  std::optional<int64_t> created_unix_ms;
  std::string memo;  // A daemon::Memo. An older shim does not repeat it.
};

struct ArmOrder {
  std::string capture_id;
  int64_t pid = 0;
  std::string job;
  Origin origin;
  int64_t total_ranks = 0;  // On all hosts.
  bool hold = false;        // It waits for Release.
  const request::OptionSet* options = nullptr;
  const v1::Selector* selector = nullptr;
  std::vector<std::pair<std::string, std::string>> options_for_shim;  // As in request::ForJob.
  std::vector<std::string> output_roots;
};

// The step counter and step times of a process.
class StepReader {
 public:
  struct Progress {
    int64_t step = 0;
    std::optional<Time> last_step;
    std::optional<double> step_seconds;  // The median of the latest steps.
    std::optional<Time> idle_since;      // It waits for work.
    Time::duration idle{};               // Its earlier waits since the last step.
    bool between_steps = false;
  };
  struct History {
    uint64_t count = 0;           // Of all the steps that were timed.
    std::vector<double> seconds;  // The latest of them, oldest first.
    std::vector<StepSize> sizes;  // Of an engine: for each of those, and for the step in progress.
  };

  virtual ~StepReader() = default;
  virtual Progress ReadProgress() const = 0;
  virtual History ReadHistory() const = 0;
};

// The Python stacks of a process. They arrive some time after they are asked for.
class StackReader {
 public:
  struct Stacks {
    Time heard = Time::min();  // When the process last acknowledged a request for them.
    Time taken = Time::min();
    Time taken_without_gil = Time::min();
    std::vector<v1::StackList::Thread> threads;  // From the later of the two.
  };

  virtual ~StackReader() = default;
  virtual void AskForStacks() = 0;
  virtual const Stacks& LatestStacks() const = 0;
};

// The memory in which a process keeps its history.
class RecordReader {
 public:
  struct Memory {
    // Each is sealed, so any thread may read it, also after the process has gone.
    std::shared_ptr<const UniqueFd> record;
    std::shared_ptr<const UniqueFd> collectives;  // Null until it has answered.
    Time collectives_taken = Time::min();
  };

  virtual ~RecordReader() = default;
  virtual const Memory& SharedMemory() const = 0;
  virtual void AskForCollectives() = 0;
};

// msMonitor's plugin, which has a monitor, and reports a step and a capture state of its own.
class MonitorPlugin {
 public:
  virtual ~MonitorPlugin() = default;
  virtual void Describe(v1::Process& process) const = 0;
  virtual v1::HostStatus::Monitor MonitorState() const = 0;
  virtual absl::Status SetMonitor(const request::OptionSet& options) = 0;
};

// The way to one process. No call on it or its features blocks, or calls back into the core.
class JobLink {
 public:
  // What the process can do besides captures. Each is null if it cannot.
  struct Features {
    const StepReader* steps = nullptr;
    StackReader* stacks = nullptr;
    MonitorPlugin* plugin = nullptr;
    RecordReader* record = nullptr;
  };

  virtual ~JobLink() = default;
  // The core asks at each use, so the answer may change while the process is connected.
  virtual Features features() = 0;
  // Returns false if the order could not be sent.
  virtual bool Arm(const ArmOrder& order) = 0;
  virtual void Cancel(const std::string& capture_id) = 0;
  // Ends a recording as whole, if the process knows how.
  virtual void Finish(const std::string& capture_id) { Cancel(capture_id); }
  // The process answers with a report that carries `round`.
  virtual void Release(const std::string& capture_id, std::optional<int64_t> step, int round) = 0;
};

// What is known of a process whose connection has ended.
enum class Departure { kDied, kRunsOn, kUnknown };

enum class LinkKind { kShim, kKineto, kPlugin };

struct ProcessIdentity {
  int64_t pid = 0;
  uid_t uid = 0;
  std::string user;
  std::string instance;  // Chosen by the process; stays the same when it reconnects.
  LinkKind kind = LinkKind::kShim;
  int64_t parent = 0;  // Of a plugin, whose poller is forked from a rank.
  std::string pod_uid;
};

// What a process says about itself.
struct ProcessFacts {
  bool default_target = false;
  std::optional<int64_t> rank;
  std::optional<int64_t> world_size;
  std::string backend;
  std::string step_source;
  std::string command;
  std::string scheduler_job;
  std::string rendezvous;            // Address, port and run id; empty without one.
  bool is_rendezvous_local = false;  // Only ranks on one host can meet there.
  std::string device;            // A device that takes one capture at a time; empty without one.
  bool confines_output = false;  // It resolves its output folder, and keeps it within the roots.
  bool has_accelerator = false;
  // These are as in ipc::Facts.
  std::string role;
  std::string framework_job;
  std::string group;
  bool is_service = false;
  bool directs = false;
  std::string stopped_job;
};

using ProcessId = uint64_t;  // Never 0 and never reused.

struct Process {
  ProcessId id = 0;
  ProcessIdentity identity;
  ProcessFacts facts;
  std::string job;
  std::string group;  // As in v1::Process.
  JobLink* link = nullptr;
  std::optional<Time> job_stopped;  // When a process said that it is ending this one's job.
  // The capture that it last reported as in progress, by its name in jobs; empty when idle.
  std::string capture_id;
  v1::State capture_state = v1::PENDING;
  std::string latest_capture_id;  // As it was asked for. It stays when the capture has ended.

  int64_t rank() const { return facts.rank.value_or(0); }
};

}  // namespace npud
