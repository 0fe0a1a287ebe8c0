#include "daemon/dyno/job_inspection.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <fcntl.h>
#include <sys/fsuid.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <chrono>
#include <cstring>
#include <filesystem>
#include <fstream>

#include "common/base/json_check.h"
#include "common/request/output_roots.h"
#include "ipc/launch.h"

namespace npud {
namespace {

constexpr size_t kMaxProcBytes = 1 << 18;

std::vector<std::string> ReadProcWords(pid_t pid, const char* name) {
  std::string bytes(kMaxProcBytes, '\0');
  std::ifstream file("/proc/" + std::to_string(pid) + "/" + name);
  file.read(bytes.data(), std::ssize(bytes));
  bytes.resize(file.gcount());
  return SplitList(bytes, '\0');
}

// For this thread alone, which is why the groups are set without the C library.
class ScopedFsUser {
 public:
  explicit ScopedFsUser(const ucred& user) : changed_(geteuid() == 0 && user.uid != 0) {
    if (!changed_) return;
    syscall(SYS_setgroups, 0, nullptr);
    setfsgid(user.gid);
    setfsuid(user.uid);
  }
  ~ScopedFsUser() {
    if (!changed_) return;
    setfsuid(0);
    setfsgid(getegid());
  }
  bool AreThoseOf(const ucred& user) const {
    return (changed_ ? static_cast<uid_t>(setfsuid(-1)) : geteuid()) == user.uid;
  }

 private:
  bool changed_;
};

int64_t ChangedNs(const struct stat& file) {
  return file.st_ctim.tv_sec * 1'000'000'000 + file.st_ctim.tv_nsec;
}

std::string Resolved(const std::filesystem::path& path) {
  std::error_code error;
  const std::filesystem::path resolved = std::filesystem::weakly_canonical(path, error);
  return error ? path : resolved;
}

UniqueFd MakeFolders(UniqueFd at, const std::filesystem::path& folder) {
  for (const auto& part : folder.relative_path()) {
    if (part.empty()) continue;
    const bool is_denied = mkdirat(at.get(), part.c_str(), 0750) != 0 && errno != EEXIST;
    const int cause = errno;
    at.reset(openat(at.get(), part.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
    if (!at && is_denied) errno = cause;
    if (!at) break;
  }
  return at;
}

std::optional<v1::RankResult> LookIn(const TraceLocation& location) {
  if (!location.directory) return std::nullopt;
  const ScopedFsUser rights(location.job);
  const int directory = location.directory->get();
  struct stat entry {};
  // PyTorch renames a trace into place once it is whole.
  if (fstatat(directory, location.file.c_str(), &entry, AT_SYMLINK_NOFOLLOW) != 0 ||
      !S_ISREG(entry.st_mode) || entry.st_uid != location.job.uid ||
      ChangedNs(entry) == location.older_file_ns) {
    return std::nullopt;
  }
  v1::RankResult result;
  result.set_path(ValidUtf8(location.folder + "/" + location.file));
  result.set_size_bytes(entry.st_size);
  const UniqueFd file(
      openat(directory, location.file.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
  if (!file) {
    result.set_state(v1::FINISHING);
    result.set_unconfirmed(true);
    result.set_error("the trace exists, but npud does not have permission to read and check it");
    return result;
  }
  const JsonCheck check = CheckJson(file.get(), {"cpu_op\"", "kernel\""});
  const bool has_events = check.valid && check.counts[0] + check.counts[1] > 0;
  result.set_state(has_events ? v1::DONE : v1::FAILED);
  if (!has_events)
    result.set_error(check.valid ? "the trace contains no operator or kernel"
                                 : "the trace is not valid JSON");
  return result;
}

}  // namespace

ProcessFacts ReadFactsFromProc(pid_t pid) {
  const ipc::Launch launch =
      ipc::ReadLaunch(ReadProcWords(pid, "environ"), ReadProcWords(pid, "cmdline"));
  return {.default_target = !launch.is_launcher,
          .rank = launch.rank,
          .world_size = launch.world_size,
          .command = launch.program,
          .scheduler_job = launch.scheduler_job,
          .rendezvous = launch.rendezvous,
          .is_rendezvous_local = ipc::IsLocalRendezvous(launch.rendezvous)};
}

absl::StatusOr<TraceLocation> PrepareTraceLocation(const ucred& job, const std::string& folder,
                                                   const std::string& file,
                                                   std::vector<std::string> output_roots) {
  const ScopedFsUser rights(job);
  const std::string proc = "/proc/" + std::to_string(job.pid);
  std::error_code error;
  std::filesystem::path path = folder;
  if (path.is_relative()) path = std::filesystem::read_symlink(proc + "/cwd", error) / path;
  if (error) {
    return absl::FailedPreconditionError(
        "PyTorch without npushim does not create the output folder, and npud cannot see the "
        "folders of this job; set --log-file to the absolute path of an existing folder");
  }
  if (!output_roots.empty()) {
    for (std::string& root : output_roots) root = Resolved(root);
    const auto inside = request::CheckInsideRoots(Resolved(path), output_roots);
    if (!inside.ok()) return absl::PermissionDeniedError(inside.error());
  }
  TraceLocation location{job, path, file};
  UniqueFd directory(open((proc + "/root").c_str(), O_PATH | O_CLOEXEC));
  if (directory && rights.AreThoseOf(job)) {
    directory = MakeFolders(std::move(directory), path);
    if (!directory) {
      return absl::FailedPreconditionError("cannot make " + location.folder + ": " +
                                           std::strerror(errno) + "; choose another --log-file");
    }
  } else {
    directory.reset(open((location.folder + "/.").c_str(), O_PATH | O_CLOEXEC));
  }
  if (!directory) return location;
  struct stat older {};
  if (fstatat(directory.get(), file.c_str(), &older, AT_SYMLINK_NOFOLLOW) == 0) {
    if (!file.ends_with(".json")) {
      return absl::FailedPreconditionError(location.folder + "/" + file +
                                           " exists; choose another name");
    }
    location.older_file_ns = ChangedNs(older);
  }
  location.directory = std::make_shared<UniqueFd>(std::move(directory));
  return location;
}

TraceLocation DefaultTraceLocation(const ucred& job, int64_t own_pid) {
  const std::string file = "libkineto_activities_" + std::to_string(own_pid) + ".json";
  return PrepareTraceLocation(job, "/tmp", file, {}).value_or(TraceLocation());
}

std::optional<v1::RankResult> LookForTrace(const TraceLocation& asked,
                                           const TraceLocation& fallback) {
  if (auto result = LookIn(asked)) return result;
  auto result = LookIn(fallback);
  if (!result) return result;
  // The next capture would replace it. It stays in /tmp, since PyTorch's limit is for security.
  const ScopedFsUser rights(fallback.job);
  const int directory = fallback.directory->get();
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  const std::string name =
      absl::StrCat("libkineto_", now / std::chrono::milliseconds(1), "_", asked.file);
  if (renameat2(directory, fallback.file.c_str(), directory, name.c_str(), RENAME_NOREPLACE) == 0)
    result->set_path(ValidUtf8(fallback.folder + "/" + name));
  result->add_warnings(ValidUtf8(
      "PyTorch did not accept the folder " + asked.folder +
      " and wrote to /tmp; start the job with KINETO_ONDEMAND_TRACE_DIR set to that folder"));
  return result;
}

}  // namespace npud
