// Connects shims to the core. A shim is another user's code: all that it sends is bounded here.
#pragma once

#include <map>
#include <memory>

#include "daemon/core/coordinator.h"
#include "daemon/event_loop.h"
#include "daemon/listener.h"

namespace npud {

class ShimServer {
 public:
  ShimServer(EventLoop& loop, Coordinator& core, UniqueFd socket);
  ~ShimServer();

 private:
  class Connection;
  struct Parser;

  void AddParser(const ProcessIdentity& owner, const std::string& capture_id, UniqueFd socket);
  void ReadVerdict(int fd);

  EventLoop& loop_;
  Coordinator& core_;
  std::map<int, std::unique_ptr<Connection>> connections_;  // By descriptor.
  std::map<int, std::unique_ptr<Parser>> parsers_;
  Listener listener_;
};

}  // namespace npud
