#include "shim/native/resources.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <algorithm>
#include <cstdlib>
#include <memory>

#include "shim/base/proc_file.h"

namespace npud::shim {
namespace {

constexpr int kMaxTreeDepth = 16;

struct CgroupLayout {
  const char* line;  // Precedes the group's path in /proc/self/cgroup.
  const char* root;
  const char* limit_file;
  const char* usage_file;
  const char* stat_prefix;
};

constexpr CgroupLayout kCgroupV1 = {":memory:/", "/sys/fs/cgroup/memory", "memory.limit_in_bytes",
                                    "memory.usage_in_bytes", "total_"};
constexpr CgroupLayout kCgroupV2 = {"\n0::/", "/sys/fs/cgroup", "memory.max", "memory.current", ""};

void AddControlGroups(int64_t enough, std::vector<Pool>& pools) {
  const std::string membership = "\n" + ReadSmallFile("/proc/self/cgroup");
  // Where both versions are mounted, a controller belongs to only one.
  const CgroupLayout& layout =
      membership.find(kCgroupV1.line) != std::string::npos ? kCgroupV1 : kCgroupV2;
  const size_t at = membership.find(layout.line);
  if (at == std::string::npos) return;
  const size_t start = membership.find('/', at);
  std::string group = membership.substr(start, membership.find('\n', start) - start);
  if (group == "/") group.clear();
  while (true) {
    const std::string folder = layout.root + group + "/";
    const int64_t limit = NumberAfter(ReadSmallFile(folder + layout.limit_file), "", INT64_MAX);
    if (limit < INT64_MAX / 2) {
      const int64_t used = NumberAfter(ReadSmallFile(folder + layout.usage_file), "", 0);
      // The page cache counts as used, but gives way.
      const std::string stats = limit - used < enough ? ReadSmallFile(folder + "memory.stat") : "";
      const std::string prefix = std::string("\n") + layout.stat_prefix;
      const int64_t cache = NumberAfter(stats, prefix + "inactive_file ", 0) +
                            NumberAfter(stats, prefix + "active_file ", 0);
      struct stat identity {};
      stat(folder.c_str(), &identity);
      pools.push_back({identity.st_ino, limit - used + cache});
    }
    if (group.empty()) return;
    group.erase(group.rfind('/'));
  }
}

int64_t TreeBytes(const std::string& path, int depth) {
  struct stat entry {};
  if (lstat(path.c_str(), &entry) != 0) return 0;
  if (!S_ISDIR(entry.st_mode)) return entry.st_size;
  const auto close_folder = [](DIR* folder) { closedir(folder); };
  const std::unique_ptr<DIR, decltype(close_folder)> folder(opendir(path.c_str()), close_folder);
  int64_t total = 0;
  while (const dirent* child = folder && depth > 0 ? readdir(folder.get()) : nullptr) {
    const std::string name = child->d_name;
    if (name != "." && name != "..") total += TreeBytes(path + "/" + name, depth - 1);
  }
  return total;
}

}  // namespace

std::vector<Pool> ReadMemory(int64_t enough) {
  const int64_t kilobytes = NumberAfter(ReadSmallFile("/proc/meminfo"), "MemAvailable:", -1);
  std::vector<Pool> pools{{0, kilobytes < 0 ? INT64_MAX : kilobytes * 1024}};
  AddControlGroups(enough, pools);
  return pools;
}

int64_t FreeMemoryBytes(int64_t enough) {
  return std::ranges::min(ReadMemory(enough), {}, &Pool::free_bytes).free_bytes;
}

int64_t ResidentBytes() {
  return NumberAfter(ReadSmallFile("/proc/self/statm"), " ", 0) * sysconf(_SC_PAGESIZE);
}

int64_t TreeBytes(const std::string& path) { return TreeBytes(path, kMaxTreeDepth); }

Disk ReadDisk(const std::string& path) {
  constexpr int64_t kLocalTypes[] = {EXT4_SUPER_MAGIC,      0x58465342 /* XFS */, BTRFS_SUPER_MAGIC,
                                     OVERLAYFS_SUPER_MAGIC, 0x2fc12fc1 /* ZFS */, TMPFS_MAGIC};
  struct statfs disk {};
  // Some network and FUSE file systems report no size at all.
  if (statfs(path.c_str(), &disk) != 0 || disk.f_blocks == 0) return {{.key = UINT64_MAX}};
  const double free_bytes = static_cast<double>(disk.f_bavail) * static_cast<double>(disk.f_frsize);
  // Containers see one disk under different device numbers, but with the same size.
  return {{~disk.f_blocks, static_cast<int64_t>(std::min(free_bytes, 1e18))},
          std::ranges::count(kLocalTypes, disk.f_type) == 0,
          disk.f_type == TMPFS_MAGIC};
}

ThreadTimes ReadThreadTimes(pid_t thread) {
  const std::string text =
      ReadSmallFile("/proc/self/task/" + std::to_string(thread) + "/schedstat");
  return {NumberAfter(text, "", 0), NumberAfter(text, " ", 0)};
}

}  // namespace npud::shim
