#include <absl/time/clock.h>

#include <cstring>
#include <fstream>
#include <nlohmann/json.hpp>

#include "client/commands/commands.h"
#include "client/connect/fleet.h"
#include "client/doctor/checks.h"
#include "client/shell/program.h"

namespace npud {
namespace {

void CheckDaemons(const Arguments& arguments, Findings& findings) {
  const auto fleet = Fleet::Open(arguments);
  if (!fleet.ok())
    return findings.push_back(
        {"daemon", Health::kFailed, ErrorText(fleet.status()), "fix that, and ask again"});
  const auto replies = (*fleet)->AskAll<v1::Version>(&DaemonConnection::Version);
  // Without flags for one, the user may want no daemon at all.
  const bool is_local = replies[0].host.empty();
  for (const std::string& line : DescribeErrors(ErrorsOf(replies))) {
    findings.push_back({"daemon", is_local ? Health::kWarning : Health::kFailed, line,
                        is_local
                            ? "until then, only 'npuctl run' and the analyses work"
                            : "fix that, and ask again; npud's log on that host may say more"});
  }
  std::map<std::string, Row> hosts_of_version;
  for (const auto& [host, reply] : replies) {
    if (reply.ok())
      hosts_of_version[reply->program() + " " + reply->version()].push_back(is_local ? reply->host()
                                                                                     : host);
  }
  for (const auto& [version, hosts] : hosts_of_version) {
    const bool is_ours = version == "npud " NPUD_VERSION;
    findings.push_back(
        {"daemon", is_ours ? Health::kOk : Health::kWarning, version + " on " + FoldHosts(hosts),
         is_ours ? ""
                 : "install npud " NPUD_VERSION " there, to have all that this npuctl can do"});
  }
}

Finding CheckPid(int64_t pid) {
  const auto replies = (*Fleet::Open({}))->AskAll<v1::HostStatus>(&DaemonConnection::Status);
  return ExplainProcess(pid,
                        replies[0].reply.ok() ? std::optional(*replies[0].reply) : std::nullopt);
}

const char* NameOf(Health health) {
  return std::array{"ok", "skipped", "warning", "failed"}[static_cast<size_t>(health)];
}

Json ChecksAsJson(const Findings& findings) {
  Json list = Json::array();
  for (const auto& [check, health, detail, remedy] : findings) {
    list.push_back({{"check", check},
                    {"result", NameOf(health)},
                    {"detail", detail},
                    {"remedy", TextOrNull(remedy)}});
  }
  return list;
}

ExitCode PrintFindings(const Arguments& arguments, const Findings& findings) {
  std::vector<Row> rows = {{"RESULT", "CHECK", "DETAIL"}};
  bool failed = false;
  for (const auto& [check, health, detail, remedy] : findings) {
    rows.push_back({NameOf(health), check, detail});
    if (!remedy.empty()) rows.push_back({" ", " ", "remedy: " + remedy});
    failed |= health == Health::kFailed;
  }
  arguments.json() ? PrintJson({{"checks", ChecksAsJson(findings)}}) : PrintTable(rows);
  return failed ? kFailed : kSucceeded;
}

// A pass on the CPU says nothing that is worth sending, so it leaves a report only on request.
void RunSelfTest(const Arguments& arguments, const std::string& python, Findings& findings) {
  if (!arguments.json()) PrintNotice("capturing a tiny job; on an NPU this takes a few minutes");
  SelfTestResult result = SelfTest(python);
  result.report["checks"] = ChecksAsJson(findings);
  findings.insert(findings.end(), result.findings.begin(), result.findings.end());
  if (result.passed && !result.on_accelerator && !arguments.Has("--report")) return;
  const std::string path = arguments.Get(
      "--report",
      absl::FormatTime("npud-self-test-%Y%m%d-%H%M%S.json", absl::Now(), absl::LocalTimeZone()));
  std::ofstream file(path);
  file << result.report.dump(1, ' ', false, Json::error_handler_t::replace) << "\n" << std::flush;
  findings.push_back(file ? Finding{"report", Health::kOk, path}
                          : Finding{"report",
                                    arguments.Has("--report") ? Health::kFailed : Health::kWarning,
                                    "cannot write " + path + ": " + std::strerror(errno),
                                    "name another file with --report"});
}

ExitCode RunDoctor(const Arguments& arguments) {
  for (const std::string flag : {"--pid", "--devices"}) {
    const auto number = ParseInteger(arguments.Get(flag, "1"));
    if (!number.ok() || *number < 1 || *number > (flag == "--pid" ? INT32_MAX : 4096)) {
      return Fail(
          arguments, kUsage,
          flag + ": " +
              IsNot(arguments.Get(flag), flag == "--pid" ? "a pid" : "a count from 1 to 4096")
                  .text);
    }
  }
  if (arguments.Has("--report") && !arguments.IsOn("--self-test"))
    return Fail(arguments, kUsage, "--report needs --self-test");
  const std::string report = arguments.Get("--report");
  if (!report.empty() && !std::ofstream(report, std::ios::app))
    return Fail(arguments, kUsage,
                "--report: cannot write " + report + ": " + std::strerror(errno));
  if (arguments.Has("--pid"))
    return PrintFindings(arguments, {CheckPid(*ParseInteger(arguments.Get("--pid")))});
  Findings findings;
  const std::string python = arguments.Get("--python", DefaultPython());
  const int devices = CheckAscend(findings);
  CheckNpuMonitor(CheckPython(python, findings), findings);
  CheckDaemons(arguments, findings);
  CheckCertificates(arguments.Get("--certs-dir"), findings);
  CheckEnvironment(findings);
  CheckOutput(arguments.Get("--log-file", "profiling_result"),
              static_cast<int>(*ParseInteger(arguments.Get("--devices", std::to_string(devices)))),
              findings);
  if (arguments.IsOn("--self-test")) RunSelfTest(arguments, python, findings);
  return PrintFindings(arguments, findings);
}

}  // namespace

Command DoctorCommand() {
  return {
      "doctor",
      "Check that this host is ready to profile, and say how to fix it",
      {{"--pid", "PID", "Only say why this local process is not listed"},
       {"--self-test", "",
        "Also capture a tiny job in several ways, on the accelerator if there is one"},
       {"--report", "FILE", "Where the self-test leaves its report (npud-self-test-<time>.json)"},
       {"--python", "PATH", "The job's Python (python3)"},
       {"--log-file", "DIR", "The output folder to check (profiling_result)"},
       {"--devices", "N", "Devices that will write there (the NPUs of this host)"}},
      "  npuctl doctor\n  npuctl doctor --pid 4242\n  npuctl doctor --self-test --certs-dir certs",
      RunDoctor};
}

}  // namespace npud
