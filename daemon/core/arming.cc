// The coordinator's part that sends a request to each chosen process, or refuses it.
#include <absl/strings/str_cat.h>

#include <algorithm>

#include "common/api/agreement.h"
#include "common/api/capture_state.h"
#include "common/api/roster.h"
#include "common/api/validate.h"
#include "common/request/output_roots.h"
#include "common/request/trace.h"
#include "daemon/core/coordinator.h"
#include "daemon/core/monitors.h"

namespace npud {
namespace {

// Where the request does not say, jobs are taken to be captured whole: too few is what does harm.
int64_t TotalRanks(const v1::StartCaptureRequest& request,
                   const std::vector<const Process*>& chosen) {
  const v1::Roster& roster = request.roster();
  if (roster.has_rank_count()) return std::max<int64_t>(roster.rank_count(), std::ssize(chosen));
  // Rules and older clients hold the ranks of several hosts, and dyno gives no id.
  if (roster.host_count() == 1 || (request.has_id() && !request.hold())) return std::ssize(chosen);
  std::map<std::string, std::pair<int64_t, int64_t>> jobs;  // Ranks here, and the world size.
  for (const Process* process : chosen) {
    auto& [here, world] = jobs[process->job + process->group];
    ++here;
    world = std::clamp<int64_t>(process->facts.world_size.value_or(0), world, kMaxListItems);
  }
  const int listed = request.selector().rank_list_size();
  int64_t total = 0;
  for (const auto& [job, counts] : jobs) {
    const auto [here, world] = counts;
    const int64_t whole = world > 1 ? world : here * roster.host_count();
    total += std::max(here, listed > 0 ? std::min<int64_t>(whole, listed) : whole);
  }
  return total;
}

std::string WhyDeviceIsTaken(const Process& process, const Process& holder) {
  const std::string& role = process.facts.role;
  if (process.job == holder.job && role != holder.facts.role && !role.empty() &&
      !holder.facts.role.empty()) {
    return absl::StrCat("the process shares its device with the role ", holder.facts.role,
                        ", and a device allows only one capture at a time; capture the roles one "
                        "after the other: capture again with --role ",
                        role, ", or use --activities CPU to capture all roles at once");
  }
  return absl::StrCat("the device allows only one capture at a time, and pid ", holder.identity.pid,
                      " (rank ", holder.rank(), ") is using it; wait for capture ",
                      holder.capture_id,
                      ", select one process with --pids, or use --activities CPU");
}

}  // namespace

void Coordinator::ArmRanks(Capture& capture, const std::vector<const Process*>& processes,
                           const v1::StartCaptureRequest& request,
                           const request::OptionSet& options) {
  const std::string& id = capture.name_in_jobs;
  const bool hold = request.hold() || (processes.size() > 1 && NeedsAgreement(request.options()));
  const std::vector<const Process*> monitors = RunningMonitors(processes_);
  const bool uses_device = WantsAccelerator(capture.header.options());
  std::map<std::string, const Process*> device_holders;
  for (const Process* process : processes_.VisibleTo({.sees_all_jobs = true})) {
    if (process->capture_id.empty()) continue;
    // The options of a job's own capture are not known here.
    const auto held = captures_.find(KeyInJobs(process->identity.uid, process->capture_id));
    if (held == captures_.end() || WantsAccelerator(held->second.header.options())) {
      device_holders[process->facts.device] = process;
    }
  }
  const auto inside = request::CheckInsideRoots(request.options().log_file(), policy_.output_roots);
  ArmOrder order{
      .capture_id = id,
      .origin = {std::ssize(processes), capture.header.created_unix_ms(), MemoOf(capture)},
      .total_ranks = TotalRanks(request, processes),
      .hold = hold,
      .options = &options,
      .selector = &request.selector(),
      .options_for_shim = request::ForJob(options),
      .output_roots = policy_.output_roots};
  for (const Process* process : processes) {
    Rank& rank = AddRank(capture, *process);
    if (!inside.ok() && !process->facts.confines_output) {
      End(rank.result, v1::REFUSED, inside.error());
      continue;
    }
    if (uses_device && IsMonitored(*process, monitors)) {
      End(rank.result, v1::REFUSED,
          "npu-monitor is running in this job; stop it with 'npuctl npu-monitor "
          "--npu-monitor-stop'");
      continue;
    }
    if (uses_device && !process->facts.device.empty()) {
      const Process* holder =
          device_holders.try_emplace(process->facts.device, process).first->second;
      if (holder != process) {
        End(rank.result, v1::REFUSED, WhyDeviceIsTaken(*process, *holder));
        continue;
      }
    }
    order.pid = process->identity.pid;
    order.job = rank.result.job();
    if (!process->link->Arm(order)) {
      End(rank.result, v1::FAILED,
          "the process is not accepting requests; check whether it is stopped");
      continue;
    }
    rank.process = process->id;
    AwaitAnswer(rank, 0);
    captures_of_process_.emplace(process->id, capture.key);
    if (Process* record = processes_.Find(process->id); record->capture_id.empty()) {
      record->capture_id = id;
      record->latest_capture_id = capture.header.id();
      record->capture_state = v1::PENDING;
    }
  }
}

}  // namespace npud
