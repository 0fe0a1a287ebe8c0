// The shim's one connection to the daemon, and the thread that serves it and its features.
// While it is connected and no feature has a deadline, the thread does not wake.
#pragma once

#include <memory>
#include <thread>

#include "ipc/runtime_dir.h"
#include "ipc/status_page.h"
#include "shim/base/guarded_fd.h"
#include "shim/native/feature.h"

namespace npud::shim {

// Thread-safe. No method waits for the daemon.
class Connection {
 public:
  // This and Start throw std::system_error if they cannot get descriptors or a thread.
  Connection(StepCounter& steps, std::vector<ipc::RuntimeDir> dirs, ipc::Facts facts);
  void Start(std::vector<Feature*> features);
  // After Close. The features are not called once it returns.
  void Join();

  void SetFacts(ipc::Facts facts);

  // Features keep their state under this one lock too, so that a fork finds all of it whole.
  // It is never held across a call that can block.
  Lock Acquire() { return Lock(mutex_); }

  // These need the lock. Send and Flush return false if the socket is full or absent.
  bool Send(const ipc::Message& message, int attachment = -1);
  bool Flush();
  void Wake();
  // Sends what is owed, and disconnects for good.
  void Close();
  bool is_closed() const { return closed_; }
  const ipc::Facts& facts() const { return facts_; }
  const std::string& runtime_dir() const { return runtime_dir_; }
  bool DaemonOffers(ipc::Capability wanted) const { return Offers(welcome_.capabilities, wanted); }

  // For pthread_atfork. In the child the connection is dead, and must be leaked.
  void BeforeFork() { mutex_.lock(); }
  void AfterForkInParent() { mutex_.unlock(); }
  void AfterForkInChild();

 private:
  void Run();
  bool RunOnce();
  void Connect();
  void Receive();
  bool HasFailed(const Feature& feature) const;
  void ForEachFeature(Lock& lock, auto call);
  void WithdrawFailed(ipc::Facts& facts);

  StepCounter& steps_;
  const std::vector<ipc::RuntimeDir> dirs_;
  const std::string instance_;
  std::unique_ptr<ipc::StatusPage, ipc::PageUnmapper> page_;
  Time next_connect_;  // The connection's thread only.

  std::mutex mutex_;  // Guards the rest.
  GuardedFd page_fd_;
  GuardedFd wake_reader_;
  GuardedFd wake_writer_;
  GuardedFd socket_;
  std::string runtime_dir_;
  bool connected_ = false;
  bool closed_ = false;
  ipc::Facts facts_;
  bool facts_unsent_ = false;
  ipc::Welcome welcome_;
  std::vector<Feature*> features_;
  std::vector<ipc::Capability> failed_;

  std::thread thread_;
};

}  // namespace npud::shim
