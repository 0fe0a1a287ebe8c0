// One part of the shim, as the shim's own thread sees it. A new part implements this, names a
// capability in ipc/protocol.h, and joins the list in agent.h.
#pragma once

#include <unistd.h>

#include <cstdio>
#include <mutex>

#include "ipc/codec.h"
#include "shim/base/step_counter.h"

namespace npud::shim {

using Lock = std::unique_lock<std::mutex>;

// Each call holds the connection's lock, and never the GIL. A method that is given the lock lets go
// of it around anything that can block. An exception turns off this feature, and no other.
class Feature {
 public:
  virtual ~Feature() = default;

  virtual ipc::Capability capability() const = 0;
  // Every message from the daemon reaches every feature.
  virtual void OnMessage(const ipc::Message& message, Lock& lock) = 0;
  // Takes the place of OnMessage once the feature has failed, so that a request gets a refusal.
  virtual void OnMessageWhileOff(const ipc::Message&) {}
  // Runs whenever the thread wakes. Returns when it has to run again.
  virtual Time OnWake(Lock&) { return Time::max(); }
  // Sends what the daemon is owed. Returns false if some of it has to wait.
  virtual bool Flush() { return true; }
  // The daemon is a new one, and knows nothing.
  virtual void OnConnected() {}
  // The thread will keep no more deadlines for this feature.
  virtual void OnAbandoned() {}

  // Writes to the job's log, which can block: call it without the lock.
  void SayThatItFailed(const std::exception& error) const {
    dprintf(STDERR_FILENO,
            "npushim: '%s' failed and has turned itself off (%s); the job continues\n",
            NameOf(capability()).data(), error.what());
  }
};

}  // namespace npud::shim
