#include "daemon/core/selection.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <set>

#include "common/api/status.h"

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

// A pid means the default targets at or below it; failing those, the process itself.
void SelectByPid(const v1::Selector& selector, const Processes& visible, const Caller& caller,
                 const Host& host, Selection& selection) {
  const std::set<int64_t> named(selector.pids().begin(), selector.pids().end());
  std::set<int64_t> own_targets;
  for (const Process* process : visible) {
    if (process->facts.default_target) own_targets.insert(process->identity.pid);
  }
  std::set<int64_t> matched;
  std::set<const Process*> chosen;
  for (const Process* process : visible) {
    int64_t pid = process->identity.pid;
    for (int depth = 0; process->facts.default_target && depth < kMaxAncestors; ++depth) {
      if (named.contains(pid) && (depth == 0 || !own_targets.contains(pid))) {
        matched.insert(pid);
        chosen.insert(process);
      }
      const auto entry = host.FindProcess(pid);
      if (!entry) break;
      pid = entry->parent;
    }
  }
  for (const Process* process : visible) {
    const int64_t pid = process->identity.pid;
    if (chosen.contains(process) || (named.contains(pid) && matched.insert(pid).second)) {
      selection.processes.push_back(process);
    }
  }
  for (const int64_t pid : named) {
    if (!matched.contains(pid)) selection.unreachable_pids[pid] = WhyUnreachable(pid, caller, host);
  }
}

std::string WhyNoTargets(const Processes& visible) {
  if (visible.empty()) {
    return "no job is connected; start it with NPUD_ENABLE=1, in a Python that has npushim";
  }
  std::vector<int64_t> pids;
  for (const Process* process : visible) pids.push_back(process->identity.pid);
  return "no process has begun to train yet; try again when 'npuctl status' lists one, or choose "
         "from the others with --pids " +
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

std::string RanksOf(const Processes& processes) {
  std::vector<int64_t> ranks;
  for (const Process* process : processes) ranks.push_back(process->rank());
  return FormatRanges(ranks);
}

}  // namespace

absl::StatusOr<Selection> Select(const v1::Selector& selector, const Processes& visible,
                                 const Caller& caller, const Host& host) {
  Selection selection;
  Processes& chosen = selection.processes;
  if (selector.pids_size() > kMaxPids) {
    return Invalid(absl::StrCat("--pids takes at most ", kMaxPids, " pids"));
  }
  if (selector.pids().empty()) {
    chosen = visible;
    if (!Narrow(chosen, [](const Process* process) { return process->facts.default_target; })) {
      return absl::NotFoundError(WhyNoTargets(visible));
    }
  } else {
    SelectByPid(selector, visible, caller, host, selection);
    if (chosen.empty()) return absl::NotFoundError(selection.unreachable_pids.begin()->second);
  }

  if (!Narrow(chosen, [&](const Process* process) {
        return (selector.job().empty() || process->job == selector.job()) &&
               (selector.job_id() == 0 ||
                process->facts.scheduler_job == std::to_string(selector.job_id()));
      })) {
    return absl::NotFoundError("that job is not here; the jobs are " + JobsOf(chosen));
  }
  const auto& pods = selector.pod_uids();
  if (!Narrow(chosen, [&](const Process* process) {
        const std::string& pod = process->identity.pod_uid;
        return pods.empty() || pod.empty() || std::count(pods.begin(), pods.end(), pod) > 0;
      })) {
    return absl::NotFoundError("the jobs here are in other pods: " + JobsOf(chosen));
  }
  // A plugin stands for all the ranks of its host, and applies the list itself.
  const auto& ranks = selector.rank_list();
  if (!Narrow(chosen, [&](const Process* process) {
        return ranks.empty() || process->identity.kind == LinkKind::kPlugin ||
               std::binary_search(ranks.begin(), ranks.end(), process->rank());
      })) {
    return absl::NotFoundError("no rank in --rank-list is here; the ranks are " + RanksOf(chosen));
  }
  if (selector.has_process_limit() && std::ssize(chosen) > selector.process_limit()) {
    selection.warnings.push_back(absl::StrCat("--process-limit leaves out ",
                                              std::ssize(chosen) - selector.process_limit(), " of ",
                                              chosen.size(), " processes"));
    chosen.resize(selector.process_limit());
  }
  return selection;
}

}  // namespace npud
