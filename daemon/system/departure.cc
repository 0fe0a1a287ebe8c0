#include "daemon/system/departure.h"

#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <cerrno>
#include <csignal>
#include <fstream>
#include <iterator>
#include <sstream>

#include "ipc/local_socket.h"

namespace npud {
namespace {

// Of /proc/PID/stat, by their numbers in proc(5). Empty if it cannot be read.
std::vector<std::string> StatFields(pid_t pid) {
  std::string stat;
  std::getline(std::ifstream("/proc/" + std::to_string(pid) + "/stat"), stat, '\0');
  std::istringstream words(stat.substr(stat.rfind(')') + 1));
  std::vector<std::string> fields(3);
  fields.insert(fields.end(), std::istream_iterator<std::string>(words), {});
  return fields.size() > 9 ? fields : std::vector<std::string>();
}

}  // namespace

Departure DepartureOf(pid_t pid) {
  // PF_EXITING. A process has it before its descriptors close, and may be a zombie only much later.
  constexpr uint64_t kExiting = 4;
  if (pid <= 0) return Departure::kUnknown;
  if (const auto fields = StatFields(pid); !fields.empty()) {
    return fields[3] == "Z" || (std::stoull(fields[9]) & kExiting) != 0 ? Departure::kDied
                                                                        : Departure::kRunsOn;
  }
  // /proc may hide other users' processes.
  return kill(pid, 0) != 0 && errno == ESRCH ? Departure::kDied : Departure::kUnknown;
}

bool IsStopped(pid_t pid) {
  const auto fields = StatFields(pid);
  return !fields.empty() && (fields[3] == "T" || fields[3] == "t");
}

UniqueFd OpenPeerProcess(int socket) {
  constexpr int kPeerPidfd = 77;  // SO_PEERPIDFD, from Linux 6.5.
  int pidfd = -1;
  socklen_t size = sizeof pidfd;
  if (getsockopt(socket, SOL_SOCKET, kPeerPidfd, &pidfd, &size) == 0) return UniqueFd(pidfd);
  const auto peer = ipc::PeerCredentials(socket);
  return UniqueFd(peer ? static_cast<int>(syscall(SYS_pidfd_open, peer->pid, 0)) : -1);
}

std::optional<int> ExitStatusOf(pid_t pid, int pidfd) {
  // A zombie has it in /proc. For a reader who may not see it, that field and the 35th are 0.
  const auto fields = StatFields(pid);
  if (fields.size() > 52 && fields[3] == "Z" && (fields[52] != "0" || fields[35] != "0"))
    return std::stoi(fields[52]);
  // From Linux 6.15 the pidfd has it, once the parent has collected it: struct pidfd_info.
  struct {
    uint64_t mask = 8;  // PIDFD_INFO_EXIT.
    uint64_t cgroup = 0;
    uint32_t ids[11] = {};
    int32_t status = 0;
  } info;
  if (ioctl(pidfd, _IOWR(0xFF, 11, decltype(info)), &info) == 0 && (info.mask & 8) != 0)
    return info.status;
  return std::nullopt;
}

}  // namespace npud
