// Connects shims to the core. A shim is another user's code: all that it sends is bounded here.
#pragma once

#include <map>
#include <memory>

#include "daemon/core/coordinator.h"
#include "daemon/event_loop.h"
#include "daemon/files/held_files.h"
#include "daemon/listener.h"
#include "ipc/message.h"

namespace npud {

class ShimServer {
 public:
  ShimServer(EventLoop& loop, Coordinator& core, HeldFiles& held_files, UniqueFd socket);
  ~ShimServer();

 private:
  class Connection;
  // A socket on which a job hands over a capture's files, or its parser those and its verdict.
  struct Handover;

  void AddHandover(const ProcessIdentity& owner, const ipc::Message& message, UniqueFd socket);
  void ReadHandover(int fd);

  EventLoop& loop_;
  Coordinator& core_;
  HeldFiles& held_files_;
  std::map<int, std::unique_ptr<Connection>> connections_;  // By descriptor.
  std::map<int, std::unique_ptr<Handover>> handovers_;
  Listener listener_;
};

}  // namespace npud
