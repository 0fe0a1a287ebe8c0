// The daemons that a command talks to, all at once.
#pragma once

#include <absl/status/statusor.h>

#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "certs/tls_context.h"
#include "client/connect/daemon_connection.h"
#include "client/connect/hosts.h"
#include "client/shell/command.h"
#include "client/shell/output.h"

namespace npud {

template <typename T>
struct HostReply {
  std::string host;  // As the user wrote it; empty for the local socket.
  absl::StatusOr<T> reply;
};

struct HostError {
  std::string host;
  absl::Status status;
};

// The flags that Fleet::Open reads.
std::vector<Flag> ConnectionFlags();

class Fleet {
 public:
  // INVALID_ARGUMENT for bad flags, FAILED_PRECONDITION for bad certificates. A fleet lives until
  // the process exits, since threads may still be watching its daemons then.
  static absl::StatusOr<Fleet*> Open(const Arguments& arguments);

  size_t size() const { return members_.size(); }
  const std::string& name(size_t index) const { return members_[index].name; }
  Endpoint endpoint(size_t index) const { return members_[index].endpoint.value_or(Endpoint()); }

  // Connects on first use. Thread-safe.
  absl::StatusOr<DaemonConnection*> Daemon(size_t index);

  // Runs `call` for every daemon concurrently, so that dead hosts cost one timeout in all.
  template <typename T>
  std::vector<HostReply<T>> AskAll(
      const std::function<absl::StatusOr<T>(DaemonConnection&)>& call) {
    std::vector<HostReply<T>> replies(size());
    InParallel([&](size_t index) {
      const auto daemon = Daemon(index);
      replies[index] = {name(index), daemon.ok() ? call(**daemon) : daemon.status()};
    });
    return replies;
  }

  // Runs `work` for every index concurrently.
  void InParallel(const std::function<void(size_t)>& work) const;
  // No other thread may be using that daemon.
  void Disconnect(size_t index) { members_[index].connection.reset(); }

  // Limits a request, or a list, to the Slurm job or the pods that named the hosts.
  void Narrow(v1::Selector& selector) const { selector.MergeFrom(scope_); }
  bool Includes(const v1::Process& process) const;

  // "npuctl", with the flags that reach these daemons again.
  const std::string& command_prefix() const { return command_prefix_; }

 private:
  struct Member {
    std::string name;
    std::optional<Endpoint> endpoint;  // Nothing for the local socket.
    std::optional<absl::StatusOr<std::unique_ptr<DaemonConnection>>> connection;
    std::mutex dialling;
  };

  std::deque<Member> members_;
  std::optional<certs::TlsContext> tls_;
  v1::Selector scope_;
  std::string command_prefix_ = "npuctl";
};

// Reports an error from Fleet::Open.
ExitCode FailToOpen(const Arguments& arguments, const absl::Status& status);

template <typename T>
std::vector<HostError> ErrorsOf(const std::vector<HostReply<T>>& replies) {
  std::vector<HostError> errors;
  for (const auto& [host, reply] : replies) {
    if (!reply.ok()) errors.push_back({host, reply.status()});
  }
  return errors;
}

// One line for each different error, naming its hosts.
std::vector<std::string> DescribeErrors(const std::vector<HostError>& errors);

// Prints the errors, adds them to `json` if it is given, and returns the exit code that they
// alone call for.
ExitCode ReportErrors(const std::vector<HostError>& errors, size_t host_count, Json* json);

}  // namespace npud
