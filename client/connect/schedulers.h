// Asks a scheduler where a job runs. NOT_FOUND, with the reason, if it names no host.
#pragma once

#include "client/connect/hosts.h"
#include "npud/v1/npud.pb.h"

namespace npud {

struct Placement {
  std::vector<Endpoint> hosts;
  v1::Selector scope;  // Tells the job's processes from others on those hosts.
};

// Runs one of a scheduler's commands, and returns what it prints.
absl::StatusOr<std::string> AskScheduler(const std::vector<std::string>& words);
using Scheduler = std::function<decltype(AskScheduler)>;

absl::StatusOr<Placement> AskSlurm(const std::string& job, int port,
                                   const Scheduler& ask = AskScheduler);
// An empty `name_space` means kubectl's own.
absl::StatusOr<Placement> AskKubernetes(const std::string& labels, const std::string& name_space,
                                        int port, const Scheduler& ask = AskScheduler);

absl::StatusOr<Placement> AskRay(const std::string& address, int port,
                                 const Scheduler& ask = AskScheduler);

}  // namespace npud
