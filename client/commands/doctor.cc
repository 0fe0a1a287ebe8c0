#include <absl/time/clock.h>

#include <cstring>
#include <fstream>

#include "client/base/program.h"
#include "client/commands/commands.h"
#include "client/doctor/checks.h"
#include "common/request/tables.h"

namespace npud {
namespace {

std::string DefaultOutput() { return request::OptionSet(request::TraceTable()).Text("log_file"); }

void CheckDaemons(const Arguments& arguments, Findings& findings) {
  const auto fleet = OpenFleet(arguments);
  if (!fleet.ok())
    return findings.push_back({"daemon", Health::kFailed, ErrorText(fleet.status()),
                               "fix this error, and run 'npuctl doctor' again"});
  const auto replies = (*fleet)->AskAll(&DaemonConnection::Version);
  // Without flags for one, the user may want no daemon at all.
  const bool is_local = replies[0].host.empty();
  for (const std::string& line : DescribeErrors(ErrorsOf(replies))) {
    findings.push_back({"daemon", is_local ? Health::kWarning : Health::kFailed, line,
                        is_local
                            ? "until npud can be reached, only 'npuctl run' and the analyses work"
                            : "fix this error, and run 'npuctl doctor' again; npud's log on "
                              "that host may have more details"});
  }
  std::map<std::string, Row> hosts_of_version;
  for (const auto& [host, reply] : replies) {
    if (reply.ok())
      hosts_of_version[reply->program() + " " + reply->version()].push_back(is_local ? reply->host()
                                                                                     : host);
  }
  for (const auto& [version, hosts] : hosts_of_version) {
    const bool is_ours = version == "npud " NPUD_VERSION;
    findings.push_back({"daemon", is_ours ? Health::kOk : Health::kWarning,
                        version + " on " + FoldHosts(hosts),
                        is_ours ? ""
                                : "install npud " NPUD_VERSION
                                  " on those hosts to use all the features of this npuctl"});
  }
}

const char* NameOf(Health health) {
  if (health == Health::kOk) return "ok";
  return health == Health::kSkipped ? "skipped" : health == Health::kWarning ? "warning" : "failed";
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
  PrintResult(arguments, {{"checks", ChecksAsJson(findings)}}, FormatTable(rows));
  return failed ? kFailed : kSucceeded;
}

// A pass on the CPU says nothing that is worth sending, so it leaves a report only on request.
void RunSelfTest(const Arguments& arguments, const std::string& python, Findings& findings) {
  if (!arguments.json())
    PrintNotice("capturing a small test job; on an NPU this takes a few minutes");
  SelfTestResult result = SelfTest(python);
  result.report["checks"] = ChecksAsJson(findings);
  findings.insert(findings.end(), result.findings.begin(), result.findings.end());
  if (result.passed && !result.on_accelerator && !arguments.Has("--report")) return;
  const std::string path = arguments.Get(
      "--report",
      absl::FormatTime("npud-self-test-%Y%m%d-%H%M%S.json", absl::Now(), absl::LocalTimeZone()));
  std::ofstream file(path);
  file << JsonText(result.report, 1) << "\n" << std::flush;
  findings.push_back(file ? Finding{"report", Health::kOk, path}
                          : Finding{"report",
                                    arguments.Has("--report") ? Health::kFailed : Health::kWarning,
                                    "cannot write " + path + ": " + std::strerror(errno),
                                    "choose another file with --report"});
}

CommandResult RunDoctor(const Arguments& arguments) {
  const auto pid = arguments.Count("--pid", 0, INT32_MAX);
  if (!pid.ok()) return Invalid(IsNot(arguments.Get("--pid"), "a pid").text, "--pid");
  const auto devices = arguments.Count("--devices", 0, 4096);
  if (!devices.ok()) return devices.status();
  if (arguments.Has("--report") && !arguments.IsOn("--self-test"))
    return Invalid("--report needs --self-test");
  const std::string report = arguments.Get("--report");
  if (!report.empty() && !std::ofstream(report, std::ios::app))
    return Invalid("--report: cannot write " + report + ": " + std::strerror(errno));
  if (arguments.Has("--pid")) {
    const auto fleet = OpenFleet({});
    if (!fleet.ok()) return fleet.status();
    const auto replies = (*fleet)->AskAll(&DaemonConnection::Status);
    return PrintFindings(arguments, {ExplainProcess(*pid, replies[0].reply)});
  }
  Findings findings;
  const std::string python = arguments.Get("--python", DefaultPython());
  const int npus = CheckAscend(findings);
  CheckNpuMonitor(CheckPython(python, findings), findings);
  CheckDaemons(arguments, findings);
  CheckCertificates(arguments.Get("--certs-dir"), findings);
  CheckEnvironment(npus > 0, findings);
  CheckOutput(arguments.Get("--log-file", DefaultOutput()), *devices > 0 ? *devices : npus,
              findings);
  if (arguments.IsOn("--self-test")) RunSelfTest(arguments, python, findings);
  return PrintFindings(arguments, findings);
}

}  // namespace

Command DoctorCommand() {
  return {
      "doctor",
      "Check that this host is ready for profiling, and show how to fix each problem",
      {{"--pid", "PID", "Only explain why 'npuctl status' does not list this local process"},
       {"--self-test", "",
        "Also run test captures of a small job, on the accelerator if there is one"},
       {"--report", "FILE", "File for the self-test report (default: npud-self-test-<time>.json)"},
       {"--python", "PATH", "Python interpreter that the job uses (default: python3)"},
       {"--log-file", "DIR", "Output folder to check (default: " + DefaultOutput() + ")"},
       {"--devices", "N",
        "Number of devices that will write to the output folder (default: the number of NPUs on "
        "this host)"}},
      "  npuctl doctor\n  npuctl doctor --pid 4242\n  npuctl doctor --self-test --certs-dir certs",
      RunDoctor};
}

}  // namespace npud
