// npud's command line.
#pragma once

#include <absl/status/statusor.h>
#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "daemon/core/process.h"

namespace npud {

struct Config {
  std::optional<std::string>
      text_to_print;  // For --help and --version: print it and do nothing else.

  bool only_check = false;

  bool listen_on_tcp = false;
  std::string certs_dir;  // Empty means no TLS.
  std::string key_password_file;
  std::string bind;  // Empty means every interface.
  int port = 0;
  bool allow_anonymous = false;
  std::optional<gid_t> admin_group;
  bool enable_jobs = false;
  bool ipc_monitor = false;
  bool log_records = false;
  std::string metric_log_dir;  // Empty writes no TensorBoard events.
  bool verbose = false;
  std::string state_dir;  // Empty keeps rules and records in memory alone.
  std::optional<int> metrics_port;
  std::string metrics_bind = "127.0.0.1";
  Policy policy;
  int max_connections = 256;
  int max_request_rate = 2000;

  std::vector<std::string> warnings;
};

absl::StatusOr<Config> ParseConfig(const std::vector<std::string>& typed);

}  // namespace npud
