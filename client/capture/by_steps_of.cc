#include "client/capture/by_steps_of.h"

#include <absl/strings/match.h>

#include <cmath>
#include <set>
#include <thread>

namespace npud {
namespace {

constexpr int kStepsForForecast = 5;
constexpr double kForecastShare = 0.9;  // Of the shortest of those.

}  // namespace

absl::StatusOr<StepLeader> StepLeader::Find(Fleet& fleet, const std::string& role,
                                            v1::Selector& selector) {
  const auto replies = fleet.AskAll(&DaemonConnection::StepTimes);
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

bool StepLeader::HasBegun(int64_t step) const {
  return process_.step() > step || (process_.step() == step && !process_.between_steps());
}

double StepLeader::ShortestStepSeconds() const {
  const auto& latest = process_.step_times().latest_s();
  const auto first = latest.end() - std::min(latest.size(), kStepsForForecast);
  return latest.empty() ? 0 : std::max(*std::min_element(first, latest.end()), 0.0);
}

double StepLeader::SecondsUntil(int64_t step) const {
  const double step_s = kForecastShare * ShortestStepSeconds();
  const double done_s =
      process_.between_steps() ? 0 : std::min(process_.seconds_since_step(), step_s);
  return std::max(static_cast<double>(step - process_.step()) * step_s - done_s, 0.0);
}

int64_t StepLeader::NextStepInReach() const {
  if (process_.between_steps() && process_.seconds_since_step() > kLeadSeconds)
    return process_.step();
  const double step_s = kForecastShare * ShortestStepSeconds();
  const int64_t next = process_.step() + 1;
  const double lacking_s = kLeadSeconds / 2 - SecondsUntil(next);
  return next + (step_s > 0 && lacking_s > 0 ? std::llround(std::ceil(lacking_s / step_s)) : 0);
}

absl::Status StepLeader::Refresh() {
  const auto status = net::Await(fleet_->Ask(host_, &DaemonConnection::StepTimes));
  if (!status.ok()) return status.status();
  const auto found = std::ranges::find(status->processes(), process_.pid(), &v1::Process::pid);
  if (found == status->processes().end())
    return absl::NotFoundError("the " + process_.role() + " has exited, at step " +
                               std::to_string(process_.step()));
  process_ = *found;
  return absl::OkStatus();
}

absl::Status StepLeader::Await(const std::function<bool()>& has_come,
                               const std::function<bool()>& goes_on) {
  while (!has_come()) {
    if (!goes_on()) return absl::CancelledError("the wait was ended");
    std::this_thread::sleep_for(kStepPollPeriod);
    if (absl::Status status = Refresh(); !status.ok()) return status;
  }
  return absl::OkStatus();
}

bool AreAllRecording(Fleet& fleet, const std::string& capture_id) {
  const auto is_late = [&](const v1::Process& each) {
    return each.capture_id() == capture_id && !each.idle() &&
           (each.capture_state() == v1::PENDING || each.capture_state() == v1::ARMED);
  };
  return std::ranges::none_of(fleet.Processes(fleet.AskAll(&DaemonConnection::Status)), is_late);
}

}  // namespace npud
