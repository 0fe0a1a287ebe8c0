#include "shim/native/resources.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include <algorithm>
#include <cstdlib>
#include <memory>

#include "common/base/unique_fd.h"

namespace npud::shim {
namespace {

constexpr int64_t kMegabyte = 1 << 20;
constexpr int64_t kDiskReserve = 32 * kMegabyte;
constexpr int64_t kMemoryReserve = kMemoryToBeginBytes / 2;
// Stopping PyTorch's profiler takes about 2.5 times the recorded bytes again; the rest is margin.
constexpr int64_t kStopMemoryFactor = 4;
constexpr int kMaxTreeDepth = 16;

std::string ReadSmallFile(const std::string& path) {
  const UniqueFd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  char buffer[8192];
  const ssize_t size = file ? read(file.get(), buffer, sizeof buffer) : 0;
  return {buffer, static_cast<size_t>(std::max<ssize_t>(size, 0))};
}

// The number after `label`, or `fallback`.
int64_t NumberAfter(const std::string& text, const std::string& label, int64_t fallback) {
  const size_t at = text.find(label);
  if (at == std::string::npos) return fallback;
  const char* start = text.c_str() + at + label.size();
  char* end = nullptr;
  const int64_t number = std::strtoll(start, &end, 10);
  return end == start ? fallback : number;
}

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

int64_t CgroupFreeBytes(int64_t enough) {
  const std::string membership = "\n" + ReadSmallFile("/proc/self/cgroup");
  // Where both versions are mounted, a controller belongs to only one.
  const CgroupLayout& layout =
      membership.find(kCgroupV1.line) != std::string::npos ? kCgroupV1 : kCgroupV2;
  const size_t at = membership.find(layout.line);
  if (at == std::string::npos) return INT64_MAX;
  const size_t start = membership.find('/', at);
  std::string group = membership.substr(start, membership.find('\n', start) - start);
  if (group == "/") group.clear();
  int64_t least = INT64_MAX;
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
      least = std::min(least, limit - used + cache);
    }
    if (group.empty()) return least;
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

std::string Megabytes(int64_t bytes) {
  return std::to_string(std::max<int64_t>(bytes, 0) / kMegabyte) + " MB";
}

}  // namespace

int64_t FreeDiskBytes(const std::string& path) {
  struct statvfs disk {};
  // Some network and FUSE file systems report no size at all.
  if (statvfs(path.c_str(), &disk) != 0 || disk.f_blocks == 0) return INT64_MAX;
  return static_cast<int64_t>(
      std::min(static_cast<double>(disk.f_bavail) * static_cast<double>(disk.f_frsize), 1e18));
}

int64_t FreeMemoryBytes(int64_t enough) {
  const int64_t kilobytes = NumberAfter(ReadSmallFile("/proc/meminfo"), "MemAvailable:", -1);
  return std::min(kilobytes < 0 ? INT64_MAX : kilobytes * 1024, CgroupFreeBytes(enough));
}

int64_t ResidentBytes() {
  return NumberAfter(ReadSmallFile("/proc/self/statm"), " ", 0) * sysconf(_SC_PAGESIZE);
}

int64_t TreeBytes(const std::string& path) { return TreeBytes(path, kMaxTreeDepth); }

Expected<void> CheckRoom(int64_t free_disk_bytes, int64_t free_memory_bytes,
                         const std::string& folder) {
  if (free_disk_bytes < 2 * kDiskReserve) {
    return Problem{"the disk under " + folder + " has only " + Megabytes(free_disk_bytes) +
                   " free, and a capture needs " + Megabytes(2 * kDiskReserve) +
                   "; free some, or choose another --log-file"};
  }
  if (free_memory_bytes < kMemoryToBeginBytes) {
    return Problem{"only " + Megabytes(free_memory_bytes) +
                   " of memory is free, and a capture needs " + Megabytes(kMemoryToBeginBytes) +
                   "; free some, or raise the job's limit"};
  }
  return {};
}

Expected<void> ResourceGuard::Check(const Usage& usage) {
  // The job's own tensors come and go; the trace only grows. So a rise counts once it has lasted.
  const int64_t growth = std::max<int64_t>(usage.resident_bytes - baseline_bytes_, 0);
  const int64_t lasting = std::min({growth, recent_growth_[0], recent_growth_[1]});
  recent_growth_ = {growth, recent_growth_[0]};
  const int64_t unwritten = writes_as_it_goes_ ? 0 : lasting;

  if (usage.written_bytes + unwritten >= storage_limit_bytes_) {
    return Problem{"ended at its --storage-limit of " + Megabytes(storage_limit_bytes_)};
  }
  if (usage.free_disk_bytes < kDiskReserve + 2 * unwritten) {
    return Problem{"ended early, because the disk has only " + Megabytes(usage.free_disk_bytes) +
                   " free"};
  }
  if (usage.free_memory_bytes < kMemoryReserve + kStopMemoryFactor * unwritten) {
    return Problem{"ended early, because only " + Megabytes(usage.free_memory_bytes) +
                   " of memory is free"};
  }
  return {};
}

}  // namespace npud::shim
