// What `npuctl doctor` looks at.
#pragma once

#include <optional>

#include "client/shell/command.h"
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
void CheckEnvironment(Findings& findings);
void CheckCertificates(const std::string& dir, Findings& findings);
void CheckOutput(const std::string& folder, int devices, Findings& findings);

void CheckPython(const std::string& python, Findings& findings);
void SelfTest(const std::string& python, Findings& findings);

// `status` is the local daemon's, if there is one.
Finding ExplainProcess(int64_t pid, const std::optional<v1::HostStatus>& status);

}  // namespace npud
