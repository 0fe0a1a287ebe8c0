#include <absl/strings/str_cat.h>

#include <algorithm>
#include <set>

#include "client/commands/commands.h"
#include "client/flags/trace_flags.h"
#include "common/api/capture_state.h"
#include "common/api/peers.h"

namespace npud {
namespace {

using Processes = std::vector<v1::Process>;

// With more processes than this, those of a job that are in the same state share a row.
constexpr size_t kMaxUnfoldedProcesses = 32;

std::string StateOf(const v1::Process& process) {
  return process.has_capture_state() ? StateName(process.capture_state()) : "idle";
}

Json AsJson(const Processes& processes) {
  Json list = Json::array();
  for (const v1::Process& p : processes) {
    list.push_back(
        {{"host", p.host()},
         {"pid", p.pid()},
         {"rank", p.rank()},
         {"world_size", OrNull(p.has_world_size(), p.world_size())},
         {"job", p.job()},
         {"role", TextOrNull(p.role())},
         {"group", TextOrNull(p.group())},
         {"waits_for_work", p.idle()},
         {"runs_model", !p.directs()},
         {"user", p.user()},
         {"command", p.command()},
         {"backend", p.backend()},
         {"step", OrNull(p.has_step(), p.step())},
         {"step_source", TextOrNull(p.step_source())},
         {"seconds_since_step", OrNull(p.has_seconds_since_step(), p.seconds_since_step())},
         {"state", StateOf(p)},
         {"capture", OrNull(p.has_capture_id(), p.capture_id())},
         {"default_target", p.default_target()}});
  }
  return list;
}

Row GroupRow(const std::vector<const v1::Process*>& group, bool name_hosts) {
  std::vector<int64_t> ranks;
  std::vector<std::string> hosts;
  std::set<int64_t> steps;
  double idle_s = -1;
  for (const v1::Process* process : group) {
    ranks.push_back(process->rank());
    hosts.push_back(process->host());
    steps.insert(process->step());
    if (process->has_seconds_since_step()) idle_s = std::max(idle_s, process->seconds_since_step());
  }
  const v1::Process& first = *group.front();
  return {first.job(),
          first.role(),
          TruncateList(FormatRanges(ranks)),
          name_hosts ? TruncateList(FoldHosts(hosts)) : "",
          group.size() == 1 ? absl::StrCat(first.pid()) : "",
          first.backend(),
          !first.has_step()
              ? ""
              : absl::StrCat(*steps.begin(),
                             steps.size() > 1 ? absl::StrCat("-", *steps.rbegin()) : ""),
          idle_s >= 0 ? FormatSeconds(idle_s) + " ago" : "",
          first.step_source().empty() ? "none" : first.step_source(),
          first.has_capture_state() ? Trim(StateOf(first) + " " + first.capture_id()) : "none",
          first.command()};
}

Row ProcessTable(const Processes& processes, bool name_hosts) {
  const auto groups = FoldRows(processes, kMaxUnfoldedProcesses, [](const v1::Process& each) {
    return Row{each.job(),         each.role(),   each.backend(),
               each.step_source(), StateOf(each), each.capture_id()};
  });
  std::vector<Row> rows = {{"JOB", "ROLE", "RANK", "HOST", "PID", "BACKEND", "STEP", "LAST STEP",
                            "STEP SOURCE", "CAPTURE", "COMMAND"}};
  for (const auto& group : groups) rows.push_back(GroupRow(group, name_hosts));
  return FormatTable(rows);
}

ExitCode RunStatus(const Arguments& arguments, Fleet& fleet) {
  auto replies = fleet.AskAll(&DaemonConnection::Status);
  const std::vector<HostError> errors = ErrorsOf(replies);
  const v1::Selector roles = RolesFromFlags(arguments);
  Processes listed;
  Processes others;
  Json monitors = Json::array();
  int64_t running = 0;
  std::map<std::string, std::vector<std::string>> hosts_of_note;
  for (const auto& [host, status] : replies) {
    if (!status.ok()) continue;
    if (status->has_note()) hosts_of_note[status->note()].push_back(host);
    for (const auto& monitor : status->monitors()) {
      if (monitor.running()) ++running;
      monitors.push_back({{"host", host.empty() ? "localhost" : host},
                          {"pid", monitor.pid()},
                          {"running", monitor.running()},
                          {"records", monitor.records()}});
    }
  }
  for (v1::Process& process : fleet.Processes(std::move(replies)))
    if (HasRole(roles, process.role()))
      (process.default_target() || arguments.IsOn("--all") ? listed : others)
          .push_back(std::move(process));
  std::ranges::stable_sort(
      listed, [](const auto& a, const auto& b) { return PlaceInOrder(a) < PlaceInOrder(b); });

  Row notes;
  for (const auto& [note, hosts] : hosts_of_note)
    notes.push_back(hosts.front().empty() ? note : FoldHosts(hosts) + ": " + note);
  Json json;
  if (arguments.json()) {
    json = {{"processes", AsJson(listed)},
            {"other_processes", AsJson(others)},
            {"monitors", monitors},
            {"notes", notes}};
  }
  Row lines = ProcessTable(listed, fleet.size() > 1);
  lines.insert(lines.end(), notes.begin(), notes.end());
  if (lines.empty() && errors.empty())
    lines = {roles.role().empty() ? kNoJobs : "No process has that role."};
  if (running > 0) lines.push_back("npu-monitor is running in " + Counted(running, "job") + ".");
  if (!others.empty()) {
    lines.push_back("Not shown: " + Counted(std::ssize(others), "process") +
                    " with npushim but no sign of training. Use --all to list them.");
  }
  return PrintResult(arguments, std::move(json), lines, errors, fleet.size());
}

}  // namespace

Command StatusCommand() {
  return {"status",
          "List the processes that can be profiled",
          {{"--all", "",
            "Also list launchers, data loader workers and other processes that are not training"},
           RoleFlag()},
          "  npuctl status\n"
          "  npuctl status --certs-dir certs --hostname 'node[01-16]'",
          WithFleet(RunStatus)};
}

}  // namespace npud
