// The real machine: its clocks, processes and users.
#pragma once

#include <sys/socket.h>

#include "daemon/core/process.h"

namespace npud {

class LinuxHost : public Host {
 public:
  LinuxHost();

  std::string Name() const override { return name_; }
  Time Now() const override { return std::chrono::steady_clock::now(); }
  int64_t NowUnixMs() const override;
  std::optional<ProcessEntry> FindProcess(int64_t pid) const override;

 private:
  std::string name_;
};

// The number, as text, if the user has no name. A name is looked up once.
std::string UserName(uid_t uid);

// The Kubernetes pod that a process is in, by its control group; empty if that is not known.
std::string PodOf(int64_t pid);

// Whether the peer of a local socket was in `group` when it connected.
bool PeerIsInGroup(int socket, const ucred& peer, gid_t group);

}  // namespace npud
