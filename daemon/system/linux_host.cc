#include "daemon/system/linux_host.h"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <csignal>
#include <fstream>
#include <map>
#include <mutex>
#include <vector>

namespace npud {

LinuxHost::LinuxHost() {
  char name[HOST_NAME_MAX + 1] = {};
  gethostname(name, HOST_NAME_MAX);
  name_ = name;
}

int64_t LinuxHost::NowUnixMs() const {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  return std::chrono::duration_cast<std::chrono::milliseconds>(now).count();
}

std::optional<Host::ProcessEntry> LinuxHost::FindProcess(int64_t pid) const {
  if (pid <= 0) return std::nullopt;
  std::ifstream status("/proc/" + std::to_string(pid) + "/status");
  if (!status) {
    // /proc may hide other users' processes.
    if (kill(static_cast<pid_t>(pid), 0) != 0 && errno == ESRCH) return std::nullopt;
    return ProcessEntry{.uid = static_cast<uid_t>(-1)};
  }
  ProcessEntry entry;
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with("State:\tZ")) return std::nullopt;
    if (line.starts_with("PPid:")) entry.parent = std::stoll(line.substr(5));
    if (line.starts_with("Uid:")) {
      entry.uid = std::stoul(line.substr(4));
      return entry;
    }
  }
  return std::nullopt;
}

std::string UserName(uid_t uid) {
  // A lookup may go to a directory server, and the loop waits for it.
  static std::mutex mutex;
  static auto& known = *new std::map<uid_t, std::string>();
  std::unique_lock lock(mutex);
  if (const auto name = known.find(uid); name != known.end()) return name->second;
  lock.unlock();
  passwd entry{};
  passwd* found = nullptr;
  char buffer[4096];
  getpwuid_r(uid, &entry, buffer, sizeof buffer, &found);
  if (found == nullptr) return std::to_string(uid);
  lock.lock();
  return known[uid] = found->pw_name;
}

std::string PodOf(int64_t pid) {
  constexpr size_t kUidBytes = 36;
  std::ifstream groups("/proc/" + std::to_string(pid) + "/cgroup");
  for (std::string line; std::getline(groups, line);) {
    for (size_t at = line.find("pod"); at != std::string::npos; at = line.find("pod", at + 1)) {
      std::string uid = line.substr(at + 3, kUidBytes);
      std::replace(uid.begin(), uid.end(), '_', '-');  // As systemd spells it.
      if (uid.size() == kUidBytes &&
          uid.find_first_not_of("0123456789abcdef-") == std::string::npos) {
        return uid;
      }
    }
  }
  return "";
}

bool PeerIsInGroup(int socket, const ucred& peer, gid_t group) {
  socklen_t bytes = 0;
  getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, nullptr, &bytes);
  std::vector<gid_t> groups(bytes / sizeof(gid_t));
  if (getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, groups.data(), &bytes) != 0) groups.clear();
  return peer.gid == group || std::find(groups.begin(), groups.end(), group) != groups.end();
}

}  // namespace npud
