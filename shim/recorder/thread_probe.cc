#include "shim/recorder/thread_probe.h"

#include <sys/syscall.h>

#include <cstring>

#include "shim/base/proc_file.h"

namespace npud::shim {
namespace {

using ipc::Activity;

// Its two mutexes and two conditions lie within this, on x86-64 and aarch64.
constexpr uintptr_t kGilBytes = 224;

// By its name: fstat could wait for the very file system that the job waits for.
bool IsStoredFile(uint64_t fd) {
  char name[8] = {};
  return readlink(("/proc/self/fd/" + std::to_string(fd)).c_str(), name, sizeof name - 1) > 0 &&
         name[0] == '/' && std::strncmp(name, "/dev/", 5) != 0;
}

Activity WaitIn(int64_t call, uint64_t argument, uintptr_t gil) {
  switch (call) {
    case -1:  // Blocked outside any call.
    case SYS_mmap:
    case SYS_munmap:
    case SYS_madvise:
    case SYS_brk:
    case SYS_mremap:
      return Activity::kPaging;
    case SYS_futex:
      return gil != 0 && argument - gil < kGilBytes ? Activity::kGil : Activity::kLock;
    case SYS_nanosleep:
    case SYS_clock_nanosleep:
      return Activity::kSleep;
#ifdef SYS_select
    case SYS_select:
#endif
    case SYS_pselect6:  // Before Python 3.11, time.sleep is this, with no descriptors.
      return argument == 0 ? Activity::kSleep : Activity::kInput;
    case SYS_read:
    case SYS_write:
    case SYS_readv:
    case SYS_writev:
    case SYS_sendfile:
      return IsStoredFile(argument) ? Activity::kFile : Activity::kInput;
#ifdef SYS_open
    case SYS_open:
    case SYS_stat:
    case SYS_lstat:
    case SYS_access:
    case SYS_rename:
    case SYS_unlink:
    case SYS_mkdir:
    case SYS_rmdir:
    case SYS_readlink:
#endif
    case SYS_pread64:
    case SYS_pwrite64:
    case SYS_preadv:
    case SYS_pwritev:
    case SYS_fsync:
    case SYS_fdatasync:
    case SYS_sync:
    case SYS_syncfs:
    case SYS_msync:
    case SYS_openat:
    case SYS_close:
    case SYS_fstat:
    case SYS_newfstatat:
    case SYS_getdents64:
    case SYS_renameat:
    case SYS_unlinkat:
    case SYS_mkdirat:
    case SYS_ftruncate:
    case SYS_fallocate:
    case SYS_flock:
    case SYS_fcntl:
    case SYS_io_getevents:
      return Activity::kFile;
#ifdef SYS_poll
    case SYS_poll:
    case SYS_epoll_wait:
#endif
    case SYS_ppoll:
    case SYS_epoll_pwait:
    case SYS_recvfrom:
    case SYS_recvmsg:
    case SYS_sendto:
    case SYS_sendmsg:
    case SYS_accept:
    case SYS_accept4:
    case SYS_connect:
    case SYS_wait4:
    case SYS_waitid:
      return Activity::kInput;
    default:
      return Activity::kUnknown;
  }
}

// The cpu.stat of the nearest control group that has a quota, or "".
std::string QuotaStatistics() {
  const std::string membership = "\n" + ReadSmallFile("/proc/self/cgroup");
  for (const char* mark : {":cpu,cpuacct:/", ":cpuacct,cpu:/", ":cpu:/", "\n0::/"}) {
    const size_t at = membership.find(mark);
    if (at == std::string::npos) continue;
    const bool is_v2 = mark[0] == '\n';
    const size_t start = membership.find('/', at);
    std::string group = membership.substr(start, membership.find('\n', start) - start) + "/";
    for (; !group.empty(); group.erase(group.rfind('/', group.size() - 2) + 1)) {
      const std::string folder = (is_v2 ? "/sys/fs/cgroup" : "/sys/fs/cgroup/cpu") + group;
      const std::string quota = ReadSmallFile(folder + (is_v2 ? "cpu.max" : "cpu.cfs_quota_us"));
      if (NumberAfter(quota, "", -1) > 0) return folder + "cpu.stat";
      if (group == "/") break;
    }
    break;
  }
  return "";
}

}  // namespace

Activity ActivityOf(const std::string& line, uintptr_t gil) {
  if (line.starts_with("running")) return Activity::kNative;
  char* end = nullptr;
  const int64_t call = std::strtoll(line.c_str(), &end, 10);
  if (end == line.c_str()) return Activity::kUnknown;
  return WaitIn(call, std::strtoull(end, nullptr, 16), gil);
}

void ThreadProbe::Attach(pid_t tid) {
  tid_ = tid;
  const std::string folder = "/proc/self/task/" + std::to_string(tid);
  syscall_.Reset(OpenToRead(folder + "/syscall"));
  schedstat_.Reset(OpenToRead(folder + "/schedstat"));
  stat_.Reset(OpenToRead(folder + "/stat"));
  io_.Reset(OpenToRead(folder + "/io"));
  cgroup_.Reset(OpenToRead(QuotaStatistics()));
}

void ThreadProbe::Close() {
  for (GuardedFd* file : {&syscall_, &schedstat_, &stat_, &io_, &cgroup_}) file->Reset();
}

Activity ThreadProbe::ReadActivity(uintptr_t gil) const {
  if (const std::string line = ReadSmallFile(syscall_.get()); !line.empty())
    return ActivityOf(line, gil);
  // A process that has changed its user may not read that file. This one tells less.
  const std::string stat = ReadSmallFile(stat_.get());
  const std::string_view state = std::string_view(stat).substr(stat.rfind(')') + 1, 2);
  return state == " R" ? Activity::kNative : state == " D" ? Activity::kFile : Activity::kUnknown;
}

void ThreadProbe::ReadTimes(ipc::Counters& counters) const {
  const std::string text = ReadSmallFile(schedstat_.get());
  if (text.empty()) return;
  counters[ipc::kCpuUs] = NumberAfter(text, "", 0) / 1000;
  counters[ipc::kQueuedUs] = NumberAfter(text, " ", 0) / 1000;
}

void ThreadProbe::ReadTheRest(ipc::Counters& counters, uint64_t& resident_bytes) const {
  const std::string stat = ReadSmallFile(stat_.get());
  if (const size_t name_end = stat.rfind(')'); name_end != std::string::npos) {
    uint64_t fields[25] = {};  // By their numbers in proc(5).
    char* next = const_cast<char*>(stat.c_str()) + std::min(name_end + 3, stat.size());
    for (size_t i = 4; i < std::size(fields); ++i) fields[i] = std::strtoull(next, &next, 10);
    counters[ipc::kMinorFaults] = fields[10];
    counters[ipc::kMajorFaults] = fields[12];
    counters[ipc::kSystemUs] = fields[15] * 1'000'000 / sysconf(_SC_CLK_TCK);
    resident_bytes = fields[24] * sysconf(_SC_PAGESIZE);
  }
  if (const std::string io = ReadSmallFile(io_.get()); !io.empty()) {
    counters[ipc::kReadBytes] = NumberAfter(io, "rchar:", 0);
    counters[ipc::kWrittenBytes] = NumberAfter(io, "wchar:", 0);
  }
  if (const std::string group = ReadSmallFile(cgroup_.get()); !group.empty()) {
    counters[ipc::kThrottledUs] =
        NumberAfter(group, "throttled_usec", NumberAfter(group, "throttled_time", 0) / 1000);
  }
}

}  // namespace npud::shim
