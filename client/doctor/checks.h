// What `npuctl doctor` looks at.
#pragma once

#include "client/shell/output.h"
#include "npud/v1/npud.pb.h"

namespace npud {

enum class Health { kOk, kSkipped, kWarning, kFailed };

struct Finding {
  std::string check;
  Health health = Health::kOk;
  std::string detail;
  std::string remedy;
};
using Findings = std::vector<Finding>;

// Returns the number of NPUs.
int CheckAscend(Findings& findings);
void CheckEnvironment(bool has_npu, Findings& findings);
void CheckCertificates(const std::string& dir, Findings& findings);
void CheckOutput(const std::string& folder, int devices, Findings& findings);

// `has_plugin` says whether the job's Python has msMonitor's plugin.
void CheckNpuMonitor(bool has_plugin, Findings& findings);

// Returns whether it has msMonitor's plugin.
bool CheckPython(const std::string& python, Findings& findings);

struct SelfTestResult {
  bool passed = false;
  bool on_accelerator = false;
  Findings findings;
  Json report;  // Versions and results, for a bug report.
};
SelfTestResult SelfTest(const std::string& python);

// `status` is the local daemon's answer.
Finding ExplainProcess(int64_t pid, const absl::StatusOr<v1::HostStatus>& status);

}  // namespace npud
