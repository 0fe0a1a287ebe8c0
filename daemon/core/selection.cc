#include "daemon/core/selection.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <set>

#include "common/api/peers.h"
#include "common/api/status.h"
#include "common/api/wording.h"

namespace npud {
namespace {

using Processes = std::vector<const Process*>;

constexpr int kMaxAncestors = 16;
constexpr int kMaxPids = 4096;

std::string WhyUnreachable(int64_t pid, const Caller& caller, const Host& host) {
  const auto entry = host.FindProcess(pid);
  if (!entry) {
    return absl::StrCat("pid ", pid, " has exited or never ran here; see 'npuctl status'");
  }
  if (!caller.Sees(entry->uid)) return absl::StrCat("pid ", pid, " belongs to another user");
  return absl::StrCat("pid ", pid,
                      " has no shim: install npushim in its Python and start it with "
                      "NPUD_ENABLE=1, and with this daemon's NPUD_RUNTIME_DIR");
}

std::string NameOf(const Process& process) {
  return process.facts.role.empty() ? process.facts.command : process.facts.role;
}

// The named pids that stand for `target`: its own, those above it, and its job's directors.
std::set<int64_t> PidsThatMean(const Process& target,
                               const std::map<int64_t, const Process*>& named,
                               const std::multimap<std::string, int64_t>& directors,
                               const Host& host) {
  std::set<int64_t> pids;
  const auto [first, last] = directors.equal_range(target.job);
  for (auto director = first; director != last; ++director) pids.insert(director->second);
  int64_t pid = target.identity.pid;
  for (int depth = 0; depth < kMaxAncestors; ++depth) {
    if (const auto found = named.find(pid); found != named.end()) {
      // One target does not stand for another below it.
      const bool is_target = found->second != nullptr && found->second->facts.default_target;
      if (depth == 0 || !is_target) pids.insert(pid);
    }
    const auto entry = host.FindProcess(pid);
    if (!entry) break;
    pid = entry->parent;
  }
  return pids;
}

// Nothing for a launcher, since nobody who names one wants its own trace.
std::optional<std::string> StandInWarning(int64_t pid, const Process* named,
                                          const Processes& workers) {
  const auto is_of_framework = [](const Process* each) {
    return !each->facts.framework_job.empty();
  };
  if (std::ranges::count(workers, named) > 0 || (std::ranges::none_of(workers, is_of_framework) &&
                                                 (named == nullptr || named->facts.role.empty())))
    return std::nullopt;
  std::vector<int64_t> pids;
  for (const Process* worker : workers) pids.push_back(worker->identity.pid);
  return absl::StrCat("pid ", pid, named != nullptr ? " (" + NameOf(*named) + ")" : "",
                      " runs no model, so its workers are selected instead: pid ",
                      TruncateList(FormatRanges(pids)),
                      "; use --exact-pids to select the process itself");
}

// A pid means the targets at or below it; failing those, the process itself. That of a driver or a
// scheduler means its job, whose workers may be anyone's children.
void SelectByPid(const v1::Selector& selector, const Processes& visible, const Caller& caller,
                 const Host& host, Purpose purpose, Selection& selection) {
  const auto is_target = [&](const Process* process) {
    return process->facts.default_target && !selector.exact_pids() &&
           (purpose == Purpose::kWatch || !process->facts.directs);
  };
  std::map<int64_t, const Process*> named;  // Null for one that is not connected.
  for (const int64_t pid : selector.pids()) named[pid] = nullptr;
  std::multimap<std::string, int64_t> directors;
  for (const Process* process : visible) {
    const int64_t pid = process->identity.pid;
    if (!named.contains(pid)) continue;
    named[pid] = process;
    if (process->facts.directs && !is_target(process)) directors.emplace(process->job, pid);
  }
  std::map<int64_t, Processes> meant;
  std::set<const Process*> chosen;
  for (const Process* process : visible) {
    if (!is_target(process)) continue;
    for (const int64_t pid : PidsThatMean(*process, named, directors, host)) {
      meant[pid].push_back(process);
      chosen.insert(process);
    }
  }
  for (const auto& [pid, process] : named) {
    if (meant.contains(pid)) {
      if (auto warning = StandInWarning(pid, process, meant[pid]))
        selection.warnings.push_back(*std::move(warning));
    } else if (process != nullptr) {
      chosen.insert(process);
    } else {
      selection.unreachable_pids[pid] = WhyUnreachable(pid, caller, host);
    }
  }
  std::ranges::copy_if(visible, std::back_inserter(selection.processes),
                       [&](const Process* process) { return chosen.contains(process); });
}

std::string WhyNoTargets(const Processes& visible) {
  if (visible.empty()) {
    return "no job is connected; start it with NPUD_ENABLE=1, in a Python that has npushim";
  }
  std::vector<int64_t> pids;
  for (const Process* process : visible) pids.push_back(process->identity.pid);
  return "no process has begun to train yet; try again when 'npuctl status' lists one, or select "
         "from the other processes with --pids " +
         FormatRanges(pids);
}

template <typename Predicate>
bool Narrow(Processes& processes, Predicate keep) {
  if (std::none_of(processes.begin(), processes.end(), keep)) return false;
  std::erase_if(processes, [&](const Process* process) { return !keep(process); });
  return true;
}

std::string JobsOf(const Processes& processes) {
  std::set<std::string> jobs;
  for (const Process* process : processes) jobs.insert(process->job);
  return absl::StrJoin(jobs, ", ");
}

std::string WhyNoRole(const Processes& processes) {
  std::set<std::string> roles;
  for (const Process* process : processes) roles.insert(process->facts.role);
  roles.erase("");
  return "no process here has that --role; " +
         (roles.empty() ? "no process has a role; set NPUD_ROLE in the job to assign one"
                        : "the roles are " + absl::StrJoin(roles, ", "));
}

std::string RanksOf(const Processes& processes) {
  std::vector<int64_t> ranks;
  for (const Process* process : processes) ranks.push_back(process->rank());
  return FormatRanges(ranks);
}

}  // namespace

absl::StatusOr<Selection> Select(const v1::Selector& selector, const Processes& visible,
                                 const Caller& caller, const Host& host, Purpose purpose) {
  Selection selection;
  Processes& chosen = selection.processes;
  if (selector.pids_size() > kMaxPids) {
    return Invalid(absl::StrCat("--pids takes at most ", kMaxPids, " pids"));
  }
  if (selector.pids().empty()) {
    if (selector.exact_pids()) return Invalid("--exact-pids needs --pids");
    chosen = visible;
    if (!Narrow(chosen, [](const Process* process) { return process->facts.default_target; })) {
      return absl::NotFoundError(WhyNoTargets(visible));
    }
  } else {
    SelectByPid(selector, visible, caller, host, purpose, selection);
    if (chosen.empty()) return absl::NotFoundError(selection.unreachable_pids.begin()->second);
  }

  if (!Narrow(chosen, [&](const Process* process) {
        return (selector.job().empty() || process->job == selector.job()) &&
               (selector.job_id() == 0 ||
                process->facts.scheduler_job == std::to_string(selector.job_id()));
      })) {
    return absl::NotFoundError("that job is not on this host; the jobs are " + JobsOf(chosen));
  }
  const auto& pods = selector.pod_uids();
  if (!Narrow(chosen, [&](const Process* process) {
        const std::string& pod = process->identity.pod_uid;
        return pods.empty() || pod.empty() || std::count(pods.begin(), pods.end(), pod) > 0;
      })) {
    return absl::NotFoundError("the jobs here are in other pods: " + JobsOf(chosen));
  }
  if (!Narrow(chosen,
              [&](const Process* process) { return HasRole(selector, process->facts.role); })) {
    return absl::NotFoundError(WhyNoRole(chosen));
  }
  // A driver that has no workers may well run the model itself.
  if (purpose == Purpose::kCapture && selector.pids().empty() && selector.role().empty() &&
      !Narrow(chosen, [](const Process* process) { return !process->facts.directs; }) &&
      !Narrow(chosen, [](const Process* process) { return process->facts.backend != "none"; })) {
    return absl::NotFoundError(
        "no process here runs a model; to capture a process that controls other processes, select "
        "it with --role");
  }
  // A plugin stands for all the ranks of its host, and applies the list itself.
  const auto& ranks = selector.rank_list();
  if (!Narrow(chosen, [&](const Process* process) {
        return ranks.empty() || process->identity.kind == LinkKind::kPlugin ||
               std::binary_search(ranks.begin(), ranks.end(), process->rank());
      })) {
    return absl::NotFoundError("no rank in --rank-list is on this host; the ranks are " +
                               RanksOf(chosen));
  }
  if (selector.has_process_limit() && std::ssize(chosen) > selector.process_limit()) {
    selection.warnings.push_back(absl::StrCat("--process-limit excludes ",
                                              std::ssize(chosen) - selector.process_limit(), " of ",
                                              chosen.size(), " processes"));
    chosen.resize(selector.process_limit());
  }
  return selection;
}

}  // namespace npud
