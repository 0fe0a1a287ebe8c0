// The recorder feature: owns the sampler, gives its record to each daemon, and reads the
// framework's flight recorder when a daemon asks.
#pragma once

#include "shim/native/captures.h"
#include "shim/recorder/sampler.h"

namespace npud::shim {

// Thread-safe.
class Recorder : public Feature {
 public:
  // Gives the dumps to its argument, at some later time and on another thread, or never.
  using CollectivesReader = std::function<void(std::function<void(const std::string&)>)>;

  Recorder(Connection& connection, const Captures& captures, CollectivesReader read_collectives)
      : connection_(connection),
        captures_(captures),
        read_collectives_(std::move(read_collectives)) {}

  // Starts the sampler's thread, unless it runs. The recorder must then be leaked. Throws
  // std::system_error if it cannot.
  void Start(const StepCounter& steps, const GcClock& gc, const Expected<FrameLayout>& layout,
             bool pauses);
  // `error` is as in ipc::Record::Exit.
  void NoteError(const std::string& error);
  void NoteExit();
  // For pthread_atfork, with the connection's lock held since before the fork.
  void AfterForkInChild();

 private:
  ipc::Capability capability() const override { return ipc::Capability::kRecord; }
  void OnMessage(const ipc::Message& message, Lock& lock) override;
  Time OnWake(Lock& lock) override;
  bool Flush() override;
  void OnConnected() override { is_handed_over_ = false; }
  void SendCollectives(const std::string& dumps);

  Connection& connection_;
  const Captures& captures_;
  const CollectivesReader read_collectives_;
  Sampler* sampler_ = nullptr;  // Leaked: its thread is never joined.
  bool is_handed_over_ = false;
  bool is_reading_collectives_ = false;
};

}  // namespace npud::shim
