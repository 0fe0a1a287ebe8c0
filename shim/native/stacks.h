// The stacks feature: answers 'npuctl stacks'.
#pragma once

#include <condition_variable>
#include <functional>
#include <system_error>

#include "shim/native/connection.h"

namespace npud::shim {

// Thread-safe.
class Stacks : public Feature {
 public:
  // `read` runs on a thread of its own, and may wait for the GIL for good. It is not called once
  // the connection is closed.
  Stacks(Connection& connection, std::function<ipc::Stacks()> read)
      : connection_(connection), read_(std::move(read)) {}

  // Returns whether no read is under way, after at most `patience`.
  bool AwaitIdle(Clock::duration patience) {
    Lock lock = connection_.Acquire();
    return read_ended_.wait_for(lock, patience, [this] { return !is_reading_; });
  }

 private:
  ipc::Capability capability() const override { return ipc::Capability::kStacks; }

  void OnMessage(const ipc::Message& message, Lock&) override {
    if (!ipc::As<ipc::Stacks>(message) || connection_.is_closed()) return;
    try {
      if (!is_reading_) std::thread(&Stacks::Read, this).detach();
      is_reading_ = true;
    } catch (const std::system_error&) {
      // The job is at its limit of threads for now. An answer with no threads says that it failed.
    }
    // "Waiting" lets the daemon tell a GIL that is held from a process that is stopped.
    connection_.Send(ToMessage(ipc::Stacks{.waiting = is_reading_}));
  }

  void Read() {
    const ipc::Message stacks = ToMessage(read_());
    const Lock lock = connection_.Acquire();
    connection_.Send(stacks);
    is_reading_ = false;
    read_ended_.notify_all();
  }

  Connection& connection_;
  const std::function<ipc::Stacks()> read_;
  bool is_reading_ = false;
  std::condition_variable read_ended_;
};

}  // namespace npud::shim
