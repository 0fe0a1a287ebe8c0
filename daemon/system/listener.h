#pragma once

#include <functional>

#include "common/base/unique_fd.h"
#include "daemon/system/event_loop.h"

namespace npud {

// Accepts connections on the loop. They are non-blocking.
class Listener {
 public:
  Listener(EventLoop& loop, UniqueFd socket, std::function<void(UniqueFd)> on_connection);

 private:
  void Watch();
  void Accept();

  EventLoop& loop_;
  UniqueFd socket_;
  std::function<void(UniqueFd)> on_connection_;
  EventLoop::Handle wait_;
};

}  // namespace npud
