// The daemons that a caller talks to, all at once.
#pragma once

#include <deque>
#include <mutex>
#include <optional>

#include "client/base/format.h"
#include "client/connect/dial.h"
#include "client/connect/schedulers.h"

namespace npud {

template <typename T>
struct HostReply {
  std::string host;  // As the user wrote it; empty for the local socket.
  absl::StatusOr<T> reply;
};

using CaptureReplies = std::vector<HostReply<v1::Capture>>;

struct HostError {
  std::string host;
  absl::Status status;
};

class Fleet {
 public:
  // The daemon of this host, through its local socket.
  Fleet() : members_(1) {}
  // A host's name has its port only if that is not `usual_port`. Without `tls`, ports are plain.
  Fleet(const Placement& placement, int usual_port, std::optional<certs::TlsContext> tls);

  size_t size() const { return members_.size(); }
  const std::string& name(size_t index) const { return members_[index].name; }
  Endpoint endpoint(size_t index) const { return members_[index].endpoint.value_or(Endpoint()); }

  // Connects on first use. Thread-safe.
  absl::StatusOr<DaemonConnection*> Daemon(size_t index);

  // Runs `call` for every daemon concurrently, so that dead hosts cost one timeout in all.
  template <typename Call, typename... Args>
  auto AskAll(const Call& call, const Args&... args) {
    using Reply = std::invoke_result_t<Call, DaemonConnection&, const Args&...>;
    std::vector<HostReply<typename Reply::value_type>> replies(size());
    InParallel([&](size_t index) {
      const auto daemon = Daemon(index);
      replies[index] = {name(index),
                        daemon.ok() ? std::invoke(call, **daemon, args...) : daemon.status()};
    });
    return replies;
  }

  // Runs `work` for every index concurrently.
  void InParallel(const std::function<void(size_t)>& work) const;
  // No other thread may be using that daemon.
  void Disconnect(size_t index) { members_[index].connection.reset(); }

  // Limits a request to the Slurm job or the pods that named the hosts.
  void Narrow(v1::Selector& selector) const { selector.MergeFrom(scope_); }
  // The processes in `statuses` that are within those limits, each with its host's name.
  std::vector<v1::Process> Processes(const std::vector<HostReply<v1::HostStatus>>& statuses) const;

 private:
  struct Member {
    std::string name;
    std::optional<Endpoint> endpoint;  // Nothing for the local socket.
    std::optional<Connection> connection;
    std::mutex dialling;
  };

  std::deque<Member> members_;
  std::optional<certs::TlsContext> tls_;
  v1::Selector scope_;
};

template <typename T>
std::vector<HostError> ErrorsOf(const std::vector<HostReply<T>>& replies) {
  std::vector<HostError> errors;
  for (const auto& [host, reply] : replies) {
    if (!reply.ok()) errors.push_back({host, reply.status()});
  }
  return errors;
}

// For a request that not every host has to match.
void IgnoreNotFound(std::vector<HostError>& errors);
size_t CountUnreachable(const std::vector<HostError>& errors);
// One line for each different error, naming its hosts.
Row DescribeErrors(const std::vector<HostError>& errors);
// An object with the keys "error" and "host_errors".
Json ErrorsAsJson(const std::vector<HostError>& errors);

}  // namespace npud
