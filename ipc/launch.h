// What a launcher tells a process about its place in a job. The shim reads it from inside, and the
// daemon from outside for a job without the shim, so that both give the job the same key.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace npud::ipc {

struct Launch {
  std::optional<int64_t> rank;
  std::optional<int64_t> world_size;
  // These two are equal in all ranks of a job. Either may be empty.
  std::string scheduler_job;
  std::string rendezvous;
  // Its scheduler names jobs only within a Kubernetes namespace.
  bool is_namespaced = false;
  std::string program;  // The script's or the module's name.
  // It starts or joins up the ranks, and does not train.
  bool is_launcher = false;
};

// `environment` holds NAME=VALUE entries. `command` is a Python command line.
Launch ReadLaunch(const std::vector<std::string>& environment,
                  const std::vector<std::string>& command);

// Whether only ranks on one host can meet there.
bool IsLocalRendezvous(std::string_view rendezvous);

}  // namespace npud::ipc
