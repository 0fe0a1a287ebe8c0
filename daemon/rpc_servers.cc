#include "daemon/rpc_servers.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <grpcpp/server_posix.h>

#include <algorithm>

#include "daemon/control_service.h"

namespace npud {
namespace {

constexpr int kMaxCallsPerCaller = 256;
constexpr int kMaxRequestBytes = 8 << 20;
// Lets replies that are on their way reach the caller.
constexpr std::chrono::milliseconds kShutdownGrace{200};

}  // namespace

class RpcServers::Server {
 public:
  Server(CoreClient& core, RuleBook& rules, const Caller& caller)
      : caller_(caller), services_(MakeServices(core, rules, caller)) {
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
    grpc::AddInsecureChannelFromFd(server_.get(), connection.release());
  }

 private:
  const Caller caller_;
  std::vector<std::unique_ptr<grpc::Service>> services_;
  std::unique_ptr<grpc::Server> server_;
};

RpcServers::RpcServers(CoreClient& core, RuleBook& rules) : core_(core), rules_(rules) {
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
}

RpcServers::~RpcServers() = default;

void RpcServers::Serve(const Caller& caller, UniqueFd connection) {
  const std::lock_guard lock(mutex_);
  if (shut_down_) return;
  const auto known = std::find_if(servers_.begin(), servers_.end(),
                                  [&](const auto& server) { return server->IsFor(caller); });
  if (known != servers_.end()) {
    servers_.splice(servers_.begin(), servers_, known);
  } else {
    servers_.push_front(std::make_unique<Server>(core_, rules_, caller));
  }
  servers_.front()->Serve(std::move(connection));

  if (servers_.size() <= kMaxCallers) return;
  retiring_.remove_if([](const std::future<void>& ended) {
    return ended.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  });
  retiring_.push_back(std::async(
      std::launch::async, [server = std::move(servers_.back())]() mutable { server.reset(); }));
  servers_.pop_back();
}

void RpcServers::Shutdown() {
  std::list<std::future<void>> ending;
  const std::lock_guard lock(mutex_);
  shut_down_ = true;
  ending.swap(retiring_);
  for (auto& server : std::exchange(servers_, {})) {
    ending.push_back(
        std::async(std::launch::async, [last = std::move(server)]() mutable { last.reset(); }));
  }
}

}  // namespace npud
