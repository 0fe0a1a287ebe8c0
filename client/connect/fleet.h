// The daemons that a caller talks to.
//
// The number of threads does not depend on the number of hosts. A bounded number of calls is in
// flight, and hosts for which there is no room to keep a connection open are dialled for each call.
#pragma once

#include <optional>

#include "client/base/format.h"
#include "client/connect/dial.h"
#include "client/connect/roster_filter.h"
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

// Coroutines run on the I/O thread; the other calls block, and are for any other thread. A fleet is
// never destroyed, since that thread may use it until the process exits.
class Fleet {
 public:
  // The daemon of this host, through its local socket.
  static absl::StatusOr<Fleet*> OpenLocal();
  // A host's name has its port only if that is not `usual_port`. Without `tls`, ports are plain.
  static absl::StatusOr<Fleet*> Open(const Placement& placement, int usual_port,
                                     std::optional<certs::TlsContext> tls);

  size_t size() const { return members_.size(); }
  const std::string& name(size_t index) const { return members_[index].name; }
  Endpoint endpoint(size_t index) const { return members_[index].endpoint.value_or(Endpoint()); }
  // How many hosts may be in a call at once.
  size_t width() const { return width_; }

  // Connects on first use. A host that could not be reached is not tried again.
  asio::awaitable<Connection> Connect(size_t index);
  // Lets the next call connect afresh. I/O thread only.
  void Disconnect(size_t index) { members_[index].connection.reset(); }
  // For a caller that will ask every host several times: keeps as many connections open as the
  // limits on descriptors and memory allow. With false, closes them again.
  void KeepConnections(bool keeps);
  // Whether the host's connection stays open between calls. I/O thread only.
  bool IsKept(size_t index) const { return index < kept_; }

  // Makes one call, which is a method of DaemonConnection.
  template <typename Call, typename... Args>
  std::invoke_result_t<Call, DaemonConnection&, const Args&...> Ask(size_t index, Call call,
                                                                    const Args&... args) {
    const Connection daemon = co_await Connect(index);
    if (!daemon.ok()) co_return daemon.status();
    co_return co_await std::invoke(call, **daemon, args...);
  }

  // Makes the call on every host.
  template <typename Call, typename... Args>
  auto AskAll(Call call, const Args&... args) {
    using Reply = typename decltype(Ask(0, call, args...))::value_type;
    std::vector<HostReply<typename Reply::value_type>> replies(size());
    RosterFilter rosters;
    ForEach([&](size_t index) -> net::Task {
      Reply reply = co_await Ask(index, call, args...);
      if (reply.ok()) rosters.DropRepeats(index, *reply);
      replies[index] = {name(index), std::move(reply)};
    });
    return replies;
  }

  // Runs `work` for every index, many at a time, so that dead hosts share their timeouts.
  void ForEach(const std::function<net::Task(size_t)>& work) const;

  // Limits a request to the Slurm job or the pods that named the hosts.
  void Narrow(v1::Selector& selector) const { selector.MergeFrom(scope_); }
  // The processes in `statuses` that are within those limits, each with its host's name.
  std::vector<v1::Process> Processes(std::vector<HostReply<v1::HostStatus>> statuses) const;

 private:
  struct Member {
    std::string name;
    std::optional<Endpoint> endpoint;  // Nothing for the local socket.
    std::optional<Connection> connection;
  };

  Fleet() : members_(1) {}
  Fleet(const Placement& placement, int usual_port, std::optional<certs::TlsContext> tls);

  std::vector<Member> members_;
  std::optional<certs::TlsContext> tls_;
  v1::Selector scope_;
  size_t width_ = 1;
  size_t kept_ = 1;  // So many of the first members keep their connections.
  size_t most_kept_ = 1;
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
