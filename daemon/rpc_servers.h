// Serves gRPC on connections whose caller is already known.
//
// Each caller has a gRPC server of its own. gRPC tells a handler only a descriptor number, and a
// number can pass to another user's connection while a call is still queued.
#pragma once

#include <future>
#include <list>
#include <memory>
#include <mutex>

#include "base/unique_fd.h"
#include "daemon/core_client.h"
#include "daemon/rules/rule_book.h"

namespace npud {

// Thread-safe.
class RpcServers {
 public:
  // Beyond this many callers, the one that connected longest ago loses its connections.
  static constexpr size_t kMaxCallers = 64;

  RpcServers(CoreClient& core, RuleBook& rules);
  ~RpcServers();

  void Serve(const Caller& caller, UniqueFd connection);

  // Ends all calls and serves no more. It blocks, so it must not run on the loop.
  void Shutdown();

 private:
  class Server;

  CoreClient& core_;
  RuleBook& rules_;
  std::mutex mutex_;                            // Guards the rest.
  std::list<std::unique_ptr<Server>> servers_;  // The most recently used first.
  std::list<std::future<void>> retiring_;
  bool shut_down_ = false;
};

}  // namespace npud
