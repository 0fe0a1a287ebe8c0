#pragma once

#include <map>
#include <vector>

#include "daemon/core/process.h"
#include "daemon/core/quota.h"

namespace npud {

// The processes that are connected now.
class ProcessRegistry {
 public:
  // A process that is turned away tries again well within this time.
  static constexpr std::chrono::seconds kRetryTime{6};

  ProcessRegistry(const Host& host, size_t max_per_user) : host_(host), quota_(max_per_user) {}

  // To be held for as long as the process is connected. Null if its user has too many.
  Quota::Ticket Admit(uid_t user);
  bool IsRejecting(uid_t user) const;
  // What the caller has to know of processes that are turned away, if any are.
  std::optional<std::string> LimitWarning(const Caller& caller) const;

  // `link` must stay valid until Remove.
  ProcessId Add(ProcessIdentity identity, ProcessFacts facts, JobLink* link);
  void Update(ProcessId id, ProcessFacts facts);
  void Remove(ProcessId id) { processes_.erase(id); }

  // Null if the process has gone.
  Process* Find(ProcessId id);
  const Process* Find(ProcessId id) const { return const_cast<ProcessRegistry*>(this)->Find(id); }

  // In order of job, rank and pid. A job that has a shim is not listed again for its poller.
  std::vector<const Process*> VisibleTo(const Caller& caller) const;

  // msMonitor's plugins, those of jobs with a shim too.
  std::vector<const Process*> Plugins(const Caller& caller) const;
  v1::HostStatus Status(const Caller& caller, bool step_times) const;
  v1::Process Describe(const Process& process) const;
  // Whether its job is being ended on purpose, so that a kill is no death.
  bool IsBeingStopped(const Process& process) const;
  // Nothing if its steps cannot be read.
  std::optional<v1::Pace> PaceOf(const Process& process) const;

 private:
  // Sets its job and its group.
  void Place(Process& process) const;
  const Process* StarterOf(const Process& engine) const;
  std::string LaunchKey(const Process& process) const;

  const Host& host_;
  std::map<ProcessId, Process> processes_;
  Quota quota_;
  std::map<uid_t, Time> last_rejected_;
  ProcessId last_id_ = 0;
};

}  // namespace npud
