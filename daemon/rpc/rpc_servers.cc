#include "daemon/rpc/rpc_servers.h"

#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <grpcpp/server_posix.h>
#include <poll.h>
#include <spdlog/spdlog.h>
#include <sys/socket.h>

#include <algorithm>

#include "common/api/status.h"
#include "daemon/rpc/control_service.h"
#include "daemon/system/counters.h"

namespace npud {
namespace {

constexpr int kMaxCallsPerCaller = 512;
constexpr int kMaxRequestBytes = 8 << 20;
constexpr size_t kMaxIdleServers = 8;
// Lets replies that are on their way reach the caller.
constexpr std::chrono::milliseconds kShutdownGrace{200};

}  // namespace

class RpcServers::Server {
 public:
  Server(CoreClient& core, RuleStore& rules, const Caller& caller, const Admission& admit)
      : caller_(caller), services_(MakeServices(core, rules, caller, admit)) {
    grpc::ServerBuilder builder;
    for (const auto& service : services_) builder.RegisterService(service.get());
    builder.SetResourceQuota(grpc::ResourceQuota().SetMaxThreads(kMaxCallsPerCaller));
    builder.SetMaxReceiveMessageSize(kMaxRequestBytes);
    // npuctl pings, to notice a daemon that has frozen.
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
    server_ = builder.BuildAndStart();
  }

  ~Server() { server_->Shutdown(std::chrono::system_clock::now() + kShutdownGrace); }

  bool IsFor(const Caller& caller) const { return caller == caller_; }

  void Serve(UniqueFd connection) {
    connections_.emplace_back(fcntl(connection.get(), F_DUPFD_CLOEXEC, 0));
    grpc::AddInsecureChannelFromFd(server_.get(), connection.release());
  }

  size_t CountConnections() {
    std::vector<pollfd> watched;
    for (const UniqueFd& each : connections_) watched.push_back({each.get(), POLLRDHUP, 0});
    poll(watched.data(), watched.size(), 0);
    auto result = watched.begin();
    connections_.remove_if([&](const UniqueFd& each) { return (result++)->revents != 0 || !each; });
    return connections_.size();
  }

  void EndOldestConnection() {
    shutdown(connections_.front().get(), SHUT_RDWR);
    connections_.pop_front();
  }

 private:
  const Caller caller_;
  // Copies of gRPC's descriptors, oldest first: it does not say when a connection ends.
  std::list<UniqueFd> connections_;
  std::vector<std::unique_ptr<grpc::Service>> services_;
  std::unique_ptr<grpc::Server> server_;
};

RpcServers::RpcServers(CoreClient& core, RuleStore& rules, RateLimiter& rate_limiter,
                       size_t max_connections_per_caller)
    : core_(core),
      rules_(rules),
      rate_limiter_(rate_limiter),
      max_connections_(max_connections_per_caller) {
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
}

RpcServers::~RpcServers() = default;

bool RpcServers::Serve(const Caller& caller, UniqueFd connection) {
  const std::lock_guard lock(mutex_);
  if (shut_down_) return false;
  const auto known = std::find_if(servers_.begin(), servers_.end(),
                                  [&](const auto& server) { return server->IsFor(caller); });
  if (known != servers_.end()) {
    servers_.splice(servers_.begin(), servers_, known);
  } else if (RetireIdleServers() < kMaxCallers) {
    servers_.push_front(std::make_unique<Server>(core_, rules_, caller, rate_limiter_.For(caller)));
  } else {
    const std::string text =
        absl::StrCat("npud is serving its limit of ", kMaxCallers, " clients; try again later");
    HandToRefuser(caller, absl::ResourceExhaustedError(text), std::move(connection));
    return false;
  }
  if (servers_.front()->CountConnections() >= max_connections_) {
    HandToRefuser(caller, TooManyConnections(), std::move(connection));
    return false;
  }
  servers_.front()->Serve(std::move(connection));
  return true;
}

absl::Status RpcServers::TooManyConnections() const {
  return absl::ResourceExhaustedError(
      absl::StrCat("you are at npud's limit of ", max_connections_,
                   " connections; close some connections, or raise npud's --max-connections"));
}

void RpcServers::Shutdown() {
  std::list<std::future<void>> ending;
  const std::lock_guard lock(mutex_);
  shut_down_ = true;
  for (auto& server : servers_) Retire(std::move(server));
  for (auto& [reason, server] : refusers_) Retire(std::move(server));
  ending.swap(retiring_);  // They are waited for once the lock is free.
}

void RpcServers::Refuse(const Caller& caller, const absl::Status& reason, UniqueFd connection) {
  const std::lock_guard lock(mutex_);
  if (!shut_down_) HandToRefuser(caller, reason, std::move(connection));
}

void RpcServers::HandToRefuser(const Caller& caller, const absl::Status& reason,
                               UniqueFd connection) {
  ++GlobalCounters().refused_over_limit;
  spdlog::warn("refused {}: {}", Printable(caller.name), ErrorText(reason));
  std::unique_ptr<Server>& refuser = refusers_[ErrorText(reason)];
  if (!refuser) {
    refuser = std::make_unique<Server>(core_, rules_, Caller{.uid = static_cast<uid_t>(-1)},
                                       [reason](const std::string&) { return reason; });
  }
  if (refuser->CountConnections() >= kMaxRefusedConnections) refuser->EndOldestConnection();
  refuser->Serve(std::move(connection));
}

size_t RpcServers::RetireIdleServers() {
  size_t idle = 0;
  for (auto& server : servers_) {
    if (server->CountConnections() == 0 && ++idle > kMaxIdleServers) Retire(std::move(server));
  }
  const size_t busy = servers_.size() - idle;
  servers_.remove(nullptr);
  return busy;
}

void RpcServers::Retire(std::unique_ptr<Server> server) {
  retiring_.remove_if([](const std::future<void>& ended) {
    return ended.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  });
  try {
    retiring_.push_back(
        std::async(std::launch::async, [last = std::move(server)]() mutable { last.reset(); }));
  } catch (const std::system_error& error) {
    spdlog::warn("cannot start a thread to end a server, so it has ended on this one: {}",
                 error.what());
  }
}

}  // namespace npud
