// npud's core: follows every capture, rank by rank.
//
// It has no transport and no thread; all calls come from one thread. A rank's state is what the
// rank last said. The core adds only what a rank cannot say: that it has died or fallen silent.
//
// A capture has three names, which are equal unless two users have chosen the same id:
// - Its id is its requester's choice, and what callers name it by.
// - Its key is unique in this daemon, and names it in the state file and to the adapters.
// - Its name in jobs is unique among the captures of each user's processes.
#pragma once

#include <absl/status/statusor.h>

#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "common/api/validate.h"
#include "daemon/core/process.h"
#include "daemon/core/process_registry.h"
#include "daemon/core/selection.h"
#include "npud/daemon.pb.h"

namespace npud {

struct RankReport {
  std::string capture_id;  // Its name in jobs.
  Origin origin;
  v1::RankResult result;  // Without host, pid, rank and job, which the core fills in.
  int round = 0;          // Of the latest release that the process has had.
  bool own = false;       // The job took this capture by itself, so no record is kept of it.
};

class Coordinator {
 public:
  static constexpr std::chrono::seconds kAnswerTimeout{2};
  // Longer than the time after which a live shim says that it is stuck.
  static constexpr std::chrono::seconds kSilenceTimeout{5};
  // Longer than a shim takes to connect again.
  static constexpr std::chrono::seconds kReconnectTimeout{1};
  static constexpr size_t kMaxSettledCaptures = 1000;

  // `on_change` gets the key of each capture that changes. It must not call back into the core.
  Coordinator(const Host& host, std::function<void(const std::string&)> on_change,
              Policy policy = {});

  // From jobs.
  Quota::Ticket Admit(uid_t user) { return processes_.Admit(user); }
  ProcessId AddProcess(ProcessIdentity identity, ProcessFacts facts, JobLink* link) {
    return processes_.Add(std::move(identity), std::move(facts), link);
  }
  void UpdateProcess(ProcessId id, ProcessFacts facts) { processes_.Update(id, std::move(facts)); }
  void RemoveProcess(ProcessId id, Departure departure = Departure::kDied);
  // A report on an unknown capture rebuilds it: the daemon has restarted.
  void OnReport(ProcessId id, RankReport report);

  // A parser outlives its job. While one is attached, the job's exit does not end the rank.
  void AttachParser(const ProcessIdentity& owner, const std::string& capture_id);
  // `verdict` holds a final state, with any error and size; nothing if the parser died.
  void DetachParser(const ProcessIdentity& owner, const std::string& capture_id,
                    const std::optional<v1::RankResult>& verdict);

  // From callers, who see only their own jobs' ranks.
  v1::HostStatus Status(const Caller& caller, bool step_times = false) const;
  absl::StatusOr<Selection> Choose(const Caller& caller, const v1::Selector& selector,
                                   Purpose purpose = Purpose::kWatch) const;
  const ProcessRegistry& processes() const { return processes_; }
  absl::StatusOr<v1::Capture> Preview(const Caller& caller, v1::StartCaptureRequest request) const;
  // These four return the key. Repeating a request that has an id changes nothing.
  absl::StatusOr<std::string> Start(const Caller& caller, v1::StartCaptureRequest request);
  absl::StatusOr<std::string> Release(const Caller& caller, const v1::ReleaseRequest& request);
  absl::StatusOr<std::string> Cancel(const Caller& caller, const std::string& id,
                                     bool is_whole = false);
  // `id` is as in v1::CaptureRef. NOT_FOUND for an unknown one.
  absl::StatusOr<std::string> Find(const Caller& caller, const std::string& id) const;
  // Whether a request of `caller` with this id would repeat a capture, or be refused for one.
  bool IsIdTaken(const Caller& caller, const std::string& id) const;
  absl::StatusOr<v1::Capture> Get(const Caller& caller, const std::string& id) const;
  absl::StatusOr<v1::Capture> GetByKey(const Caller& caller, const std::string& key) const;
  v1::CaptureList List(const Caller& caller) const;
  // No rank owes an answer to the request or to the latest release. A job without a shim owes none.
  bool IsAnswered(const std::string& key) const;
  // The user of each rank that GetByKey gives, in the same order.
  std::vector<uid_t> Owners(const Caller& caller, const std::string& key) const;
  const std::string& NameInJobs(const std::string& key) const {
    return captures_.at(key).name_in_jobs;
  }
  absl::StatusOr<v1::Capture> SetMonitor(const Caller& caller, v1::MonitorOptions options);

  // How many captures have ended in each state since the daemon started.
  std::map<v1::State, int64_t> CountOutcomes();

  // For the state file. The record of a capture that has been forgotten is empty.
  daemon::StoredCapture Record(const std::string& key) const;
  // Ranks that were in progress have kSilenceTimeout to report again.
  void Restore(const daemon::StoredCapture& record);

  // Call Expire at NextDeadline, which any other call may change.
  std::optional<Time> NextDeadline() const;
  void Expire();

 private:
  struct Rank {
    v1::RankResult result;
    uid_t uid = 0;
    ProcessId process = 0;             // 0 while it is not connected.
    std::optional<int> awaited_round;  // It owes an answer: 0 to the request, else to a release.
    Time answer_due;
    Time return_due;  // While it is not connected, and has not ended.
    bool parser_attached = false;
    bool presumed_dead = false;  // The final state is the core's inference, which a report undoes.

    bool OwesAnswer() const;
  };

  enum class Awaited { kAnswer, kStop, kReturnAfterRestart, kReconnection };
  using Deadline = std::tuple<Time, std::string, Awaited>;  // With the capture's key.

  struct Capture {
    std::string key;
    std::string name_in_jobs;
    // Of a rebuilt capture, these two are what a rank claims, and empty if its shim is older.
    std::string requester;
    std::string request_digest;  // Also empty in an older daemon's record.
    v1::Capture header;          // Without state and ranks.
    std::vector<Rank> ranks;
    std::map<std::pair<uid_t, std::string>, size_t> rank_of_instance;
    std::optional<int64_t> ranks_before_restart;
    std::set<Deadline> deadlines;  // Its part of deadlines_.
    bool cancelled = false;
    bool counted = false;

    bool HasEnded() const;
    bool IsVisibleTo(const Caller& caller) const;
  };

  // A request that may go ahead. It repeats a capture, or has a selection.
  struct Plan {
    CheckedTrace checked;
    const Capture* repeated = nullptr;
    Selection selection;
  };

  absl::StatusOr<Plan> MakePlan(const Caller& caller, v1::StartCaptureRequest& request) const;
  // The caller's own capture of that id, or one whose requester is not known.
  const Capture* FindOwn(const Caller& caller, const std::string& id) const;
  absl::StatusOr<const Capture*> FindById(const Caller& caller, const std::string& id) const;
  // The id by which `caller` finds this capture and no other.
  std::string IdFor(const Caller& caller, const Capture& capture) const;
  // Empty if there is none.
  std::string KeyInJobs(uid_t user, const std::string& name_in_jobs) const;
  // `id` if that is free, and `plain` allows it.
  std::string NewKey(const std::string& id, bool plain = true) const;
  static std::string DigestOf(const v1::StartCaptureRequest& request);
  static std::string MemoOf(const Capture& capture);
  // ALREADY_EXISTS unless `request`, which would select `chosen`, is the one that made `capture`.
  static absl::Status CheckRepeat(const Capture& capture, const v1::StartCaptureRequest& request,
                                  const std::vector<const Process*>& chosen);

  Capture& AddCapture(const std::string& key, const std::string& id, uid_t owner);
  void AddDeadline(Capture& capture, Awaited awaited, Time::duration from_now);
  Rank& AddRank(Capture& capture, const Process& process);
  Rank* FindRank(const ProcessIdentity& owner, const std::string& capture_id);
  // The capture that a report on an unknown one belongs to. Null if the report makes no sense.
  Capture* Rebuild(uid_t user, const RankReport& report);
  Rank* AdoptRank(const Process& process, const RankReport& report);
  void ArmRanks(Capture& capture, const std::vector<const Process*>& processes,
                const v1::StartCaptureRequest& request, const request::OptionSet& options);
  void AwaitAnswer(Rank& rank, int round);
  void Identify(const Process& process, v1::RankResult& result) const;
  std::optional<v1::Capture> View(const Caller& caller, const Capture& capture) const;
  static void End(v1::RankResult& result, v1::State state, const std::string& error);
  void OnDeparture(Capture& capture, Rank& rank, Departure departure);
  // `unconfirmed` says that it may have left a trace all the same.
  static void EndWithoutReport(Rank& rank, const std::string& error, bool unconfirmed = false);
  void EndAbsentRank(Rank& rank, Awaited awaited) const;
  void ExpireRank(const Capture& capture, Rank& rank, Awaited awaited);
  // From the user who has the most, so that no one can push another's out. False if none has ended.
  bool ForgetAnOldCapture();
  // Moves the capture that was added last before those that were asked for later.
  void PutNewestInOrder();
  void CountOutcome(Capture& capture);

  const Host& host_;
  const Policy policy_;
  const std::string instance_;
  ProcessRegistry processes_;
  std::function<void(const std::string&)> on_change_;
  std::map<std::string, Capture> captures_;  // By key, which is also what the indexes below hold.
  std::multimap<std::string, std::string> captures_of_id_;
  std::map<std::pair<uid_t, std::string>, std::string> capture_of_name_in_jobs_;
  std::deque<std::string> capture_order_;  // Oldest first.
  std::map<uid_t, std::deque<std::string>> capture_order_of_owner_;
  std::multimap<ProcessId, std::string> captures_of_process_;
  std::set<Deadline> deadlines_;
  std::map<v1::State, int64_t> outcomes_;
};

}  // namespace npud
