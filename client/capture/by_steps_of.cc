#include "client/capture/by_steps_of.h"

#include <absl/strings/match.h>

#include <set>
#include <thread>

namespace npud {

absl::StatusOr<StepLeader> StepLeader::Find(Fleet& fleet, const std::string& role,
                                            v1::Selector& selector) {
  const auto replies = fleet.AskAll(&DaemonConnection::Status);
  std::optional<StepLeader> leader;
  std::set<std::string> jobs;
  std::set<std::string> roles;
  for (size_t host = 0; host < replies.size(); ++host) {
    if (!replies[host].reply.ok()) return replies[host].reply.status();
    for (const v1::Process& each : fleet.Processes({replies[host]})) {
      if (each.step_source().empty() || (selector.has_job() && each.job() != selector.job()))
        continue;
      if (each.has_role()) roles.insert(each.role());
      if (!absl::EqualsIgnoreCase(each.role(), Trim(role))) continue;
      jobs.insert(each.job());
      if (!leader || each.rank() < leader->process_.rank()) leader = StepLeader(fleet, host, each);
    }
  }
  if (!leader) {
    return absl::NotFoundError(
        "--steps-of: no process of the role '" + Printable(role) + "' has steps" +
        (roles.empty() ? "" : ", unlike " + Join(Row(roles.begin(), roles.end()), ", ")) +
        "; call npushim.step() in its loop, or name its step with NPUD_STEP_FN");
  }
  if (jobs.size() > 1) {
    return Invalid("several jobs have that role; choose with --job from " +
                       Join(Row(jobs.begin(), jobs.end()), ", "),
                   "--steps-of");
  }
  selector.set_job(*jobs.begin());
  return *std::move(leader);
}

absl::Status StepLeader::AwaitStep(int64_t step, const std::function<bool()>& goes_on) {
  while (process_.step() < step) {
    if (!goes_on()) return absl::CancelledError("the wait was ended");
    std::this_thread::sleep_for(kStepPollPeriod);
    const auto daemon = fleet_->Daemon(host_);
    const auto status = daemon.ok() ? (*daemon)->Status() : daemon.status();
    if (!status.ok()) return status.status();
    const auto found = std::ranges::find(status->processes(), process_.pid(), &v1::Process::pid);
    if (found == status->processes().end())
      return absl::NotFoundError("the " + process_.role() + " has exited, at step " +
                                 std::to_string(process_.step()));
    process_ = *found;
  }
  return absl::OkStatus();
}

}  // namespace npud
