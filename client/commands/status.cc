#include <absl/strings/str_cat.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "client/commands/commands.h"
#include "client/connect/fleet.h"
#include "common/api/capture_state.h"
#include "common/api/status.h"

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
          Clipped(FormatRanges(ranks)),
          name_hosts ? Clipped(FoldHosts(hosts)) : "",
          group.size() == 1 ? absl::StrCat(first.pid()) : "",
          first.backend(),
          !first.has_step()
              ? ""
              : absl::StrCat(*steps.begin(),
                             steps.size() > 1 ? absl::StrCat("-", *steps.rbegin()) : ""),
          idle_s >= 0 ? FormatSeconds(idle_s) + " ago" : "",
          first.step_source().empty() ? "none" : first.step_source(),
          Trim(StateOf(first) + " " + first.capture_id()),
          first.command()};
}

void PrintProcesses(const Processes& processes, bool name_hosts) {
  const auto groups = FoldRows(processes, kMaxUnfoldedProcesses, [](const v1::Process& each) {
    return Row{each.job(), each.backend(), each.step_source(), StateOf(each), each.capture_id()};
  });
  std::vector<Row> rows = {{"JOB", "RANK", "HOST", "PID", "BACKEND", "STEP", "LAST STEP",
                            "STEP SOURCE", "STATE", "COMMAND"}};
  for (const auto& group : groups) rows.push_back(GroupRow(group, name_hosts));
  PrintTable(rows);
}

ExitCode RunStatus(const Arguments& arguments) {
  const auto fleet = Fleet::Open(arguments);
  if (!fleet.ok()) return FailToOpen(arguments, fleet.status());
  const auto replies = (*fleet)->AskAll<v1::HostStatus>(&DaemonConnection::Status);
  Processes listed;
  Processes others;
  Json monitors = Json::array();
  std::map<std::string, std::vector<std::string>> hosts_of_note;
  for (const auto& [host, status] : replies) {
    if (!status.ok()) continue;
    if (status->has_note()) hosts_of_note[status->note()].push_back(host);
    for (const auto& monitor : status->monitors()) {
      monitors.push_back({{"host", host.empty() ? "localhost" : host},
                          {"pid", monitor.pid()},
                          {"running", monitor.running()},
                          {"records", monitor.records()}});
    }
    for (v1::Process process : status->processes()) {
      if (!(*fleet)->Includes(process)) continue;
      if (!host.empty()) process.set_host(host);
      (process.default_target() || arguments.IsOn("--all") ? listed : others).push_back(process);
    }
  }
  std::stable_sort(listed.begin(), listed.end(), [](const auto& a, const auto& b) {
    return a.job() != b.job() ? a.job() < b.job() : a.rank() < b.rank();
  });

  Row notes;
  for (const auto& [note, hosts] : hosts_of_note)
    notes.push_back(hosts.front().empty() ? note : FoldHosts(hosts) + ": " + note);
  Json json = {{"processes", AsJson(listed)},
               {"other_processes", AsJson(others)},
               {"monitors", monitors},
               {"notes", notes}};
  const ExitCode code = ReportErrors(ErrorsOf(replies), replies.size(), &json);
  if (arguments.json()) {
    PrintJson(json);
    return code;
  }
  if (!listed.empty()) {
    PrintProcesses(listed, replies.size() > 1);
  } else if (code == kSucceeded && notes.empty()) {
    PrintLine(kNoJobs);
  }
  for (const std::string& note : notes) PrintLine(note);
  const auto running = std::count_if(monitors.begin(), monitors.end(), [](const Json& monitor) {
    return monitor["running"] == true;
  });
  if (running > 0) PrintLine("npu-monitor is running in " + Counted(running, "job") + ".");
  if (!others.empty()) {
    PrintLine("Not shown: " + Counted(std::ssize(others), "process") +
              " with the shim and no sign of training. --all lists them.");
  }
  return code;
}

}  // namespace

Command StatusCommand() {
  return {"status",
          "List the processes that can be profiled",
          {{"--all", "", "Also launchers, loader workers and others that are not training"}},
          "  npuctl status\n"
          "  npuctl status --certs-dir certs --hostname 'node[01-16]'",
          RunStatus};
}

}  // namespace npud
