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
  // Both run on a thread of the feature's own. Neither is called once the connection is closed.
  struct Readers {
    std::function<ipc::Stacks()> without_gil;
    std::function<ipc::Stacks()> with_gil;  // It may wait for good.
  };

  Stacks(Connection& connection, Readers readers)
      : connection_(connection), read_(std::move(readers)) {}

  // Returns whether no read is under way, after at most `patience`.
  bool AwaitIdle(Clock::duration patience) {
    Lock lock = connection_.Acquire();
    return read_ended_.wait_for(lock, patience, [this] { return readers_ == 0; });
  }

 private:
  ipc::Capability capability() const override { return ipc::Capability::kStacks; }

  void OnMessage(const ipc::Message& message, Lock&) override {
    if (!ipc::As<ipc::Stacks>(message) || connection_.is_closed()) return;
    try {
      // One that comes while another waits for the GIL still gets what needs none.
      if (readers_ < 2) {
        std::thread(&Stacks::Read, this, !waits_for_gil_).detach();
        waits_for_gil_ = true;
        ++readers_;
      }
    } catch (const std::system_error&) {
      // The job is at its limit of threads for now. An answer with no threads says that it failed.
    }
    // "Waiting" lets the daemon tell a GIL that is held from a process that is stopped.
    connection_.Send(ToMessage(ipc::Stacks{.waiting = readers_ > 0}));
  }

  void Read(bool takes_gil) {
    ipc::Stacks early = read_.without_gil();
    early.waiting = true;
    Lock lock = connection_.Acquire();
    if (!early.threads.empty()) connection_.Send(ToMessage(std::move(early)));
    if (takes_gil && !connection_.is_closed()) {
      lock.unlock();
      const ipc::Message stacks = ToMessage(read_.with_gil());
      lock.lock();
      connection_.Send(stacks);
      waits_for_gil_ = false;
    }
    --readers_;
    read_ended_.notify_all();
  }

  Connection& connection_;
  const Readers read_;
  int readers_ = 0;
  bool waits_for_gil_ = false;
  std::condition_variable read_ended_;
};

}  // namespace npud::shim
