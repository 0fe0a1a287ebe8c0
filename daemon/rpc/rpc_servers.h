// Serves gRPC on connections whose caller is already known.
//
// Each caller has a gRPC server of its own. gRPC tells a handler only a descriptor number, and a
// number can pass to another user's connection while a call is still queued.
#pragma once

#include <future>
#include <list>
#include <map>
#include <memory>
#include <mutex>

#include "common/base/unique_fd.h"
#include "daemon/calls/core_client.h"
#include "daemon/calls/rate_limiter.h"
#include "daemon/rules/rule_store.h"

namespace npud {

// Thread-safe.
class RpcServers {
 public:
  static constexpr size_t kMaxCallers = 256;  // That are connected at one time.
  // For one reason. With more, the oldest is closed.
  static constexpr size_t kMaxRefusedConnections = 64;

  RpcServers(CoreClient& core, RuleStore& rules, RateLimiter& rate_limiter,
             size_t max_connections_per_caller);
  ~RpcServers();

  // Past a limit it returns false, and each call on the connection is refused with the reason.
  bool Serve(const Caller& caller, UniqueFd connection);

  // Each call on the connection fails with `reason`.
  void Refuse(const Caller& caller, const absl::Status& reason, UniqueFd connection);
  size_t max_connections_per_caller() const { return max_connections_; }
  absl::Status TooManyConnections() const;

  // Ends all calls and serves no more. It blocks, so it must not run on the loop.
  void Shutdown();

 private:
  class Server;
  using Servers = std::list<std::unique_ptr<Server>>;

  void HandToRefuser(const Caller& caller, const absl::Status& reason, UniqueFd connection);
  // Returns how many servers have connections.
  size_t RetireIdleServers();
  void Retire(std::unique_ptr<Server> server);

  CoreClient& core_;
  RuleStore& rules_;
  RateLimiter& rate_limiter_;
  const size_t max_connections_;
  std::mutex mutex_;                                         // Guards the rest.
  Servers servers_;                                          // The most recently used first.
  std::map<std::string, std::unique_ptr<Server>> refusers_;  // By reason.
  std::list<std::future<void>> retiring_;
  bool shut_down_ = false;
};

}  // namespace npud
