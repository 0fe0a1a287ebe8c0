#include "client/fetch/download.h"

#include <absl/strings/escaping.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include <cstring>
#include <filesystem>

#include "client/base/program.h"
#include "common/api/file_chunks.h"
#include "common/api/validate.h"

namespace npud {
namespace {

constexpr int kSafeOpen = O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC;

// Reads what `file` holds, appends the rest, and checks the whole. DATA_LOSS if it differs.
absl::StatusOr<std::string> Complete(DaemonConnection& daemon, v1::ReadFileRequest& request,
                                     int file, int64_t size, std::atomic<int64_t>& progress) {
  Sha256 digest;
  int64_t have = 0;
  std::string bytes(std::min<int64_t>(kChunkLimit, size + 1), '\0');
  for (ssize_t count = 0; (count = read(file, bytes.data(), bytes.size())) > 0; have += count) {
    digest.Add({bytes.data(), static_cast<size_t>(count)});
  }
  const absl::Status damaged =
      absl::DataLossError("its checksum does not match; did it change meanwhile?");
  if (have > size) return damaged;
  progress += have;
  request.set_offset(have);
  ChunkCodec codec;
  std::string expected;
  absl::Status status = daemon.ReadFile(request, [&](const v1::FileChunk& chunk) {
    if (chunk.has_sha256()) expected = chunk.sha256();
    const auto plain = codec.Unpack(chunk.zstd());
    if (!plain || have + std::ssize(*plain) > size) return damaged;
    if (!WriteAll(file, *plain))
      return absl::ResourceExhaustedError(std::string("cannot write it: ") + std::strerror(errno));
    digest.Add(*plain);
    have += std::ssize(*plain);
    progress += std::ssize(*plain);
    return absl::OkStatus();
  });
  if (status.ok() && (have != size || digest.Finish() != expected)) status = damaged;
  if (status.ok()) return absl::BytesToHexString(expected);
  progress -= have;
  return status;
}

}  // namespace

absl::StatusOr<DownloadFolder> DownloadFolder::Open(const std::string& path) {
  std::error_code error;
  const mode_t mask = umask(0);
  umask(mask | 0027);
  std::filesystem::create_directories(path, error);
  UniqueFd folder(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (folder && access(path.c_str(), W_OK | X_OK) == 0)
    return DownloadFolder(path, std::move(folder));
  return absl::FailedPreconditionError("cannot write to '" + path +
                                       "': " + (error ? error.message() : std::strerror(errno)) +
                                       "; choose another folder");
}

int64_t DownloadFolder::FreeBytes() const {
  struct statvfs disk {};
  return fstatvfs(folder_.get(), &disk) == 0 ? static_cast<int64_t>(disk.f_bavail * disk.f_frsize)
                                             : INT64_MAX;
}

absl::StatusOr<std::string> DownloadFolder::Download(DaemonConnection& daemon,
                                                     v1::ReadFileRequest request,
                                                     const std::string& name, int64_t size,
                                                     std::atomic<int64_t>& progress) const {
  const auto parent = ParentOf(name);
  if (!parent.ok()) return parent.status();
  const std::string leaf = name.substr(name.rfind('/') + 1);
  const std::string part = leaf + ".part";
  struct stat entry {};
  if (const UniqueFd whole(openat(parent->get(), leaf.c_str(), O_RDONLY | kSafeOpen));
      whole && fstat(whole.get(), &entry) == 0 && entry.st_size == size) {
    auto digest = Complete(daemon, request, whole.get(), size, progress);
    if (!absl::IsDataLoss(digest.status())) return digest;
  }
  const UniqueFd file(
      openat(parent->get(), part.c_str(), O_RDWR | O_CREAT | O_APPEND | kSafeOpen, 0640));
  if (!file || fstat(file.get(), &entry) != 0) return CannotWrite(name);
  if (!S_ISREG(entry.st_mode) || entry.st_nlink > 1 ||
      (flock(file.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)) {
    return absl::FailedPreconditionError(path_ + "/" + name +
                                         ".part is in use; is another fetch running?");
  }
  if (size - entry.st_size > FreeBytes()) {
    return absl::ResourceExhaustedError("there is not enough space for it in " + path_ +
                                        "; free some space, and fetch again");
  }
  auto digest = Complete(daemon, request, file.get(), size, progress);
  if (absl::IsDataLoss(digest.status()) && ftruncate(file.get(), 0) == 0 && entry.st_size > 0) {
    digest = Complete(daemon, request, file.get(), size, progress);
  }
  if (digest.ok() && renameat(parent->get(), part.c_str(), parent->get(), leaf.c_str()) != 0)
    return CannotWrite(name);
  return digest;
}

absl::Status DownloadFolder::Write(const std::string& name, const std::string& text) const {
  unlinkat(folder_.get(), name.c_str(), 0);
  const UniqueFd file(
      openat(folder_.get(), name.c_str(), O_WRONLY | O_CREAT | O_EXCL | kSafeOpen, 0640));
  return file && WriteAll(file.get(), text) ? absl::OkStatus() : CannotWrite(name);
}

absl::StatusOr<UniqueFd> DownloadFolder::ParentOf(const std::string& name) const {
  if (!IsContainedPath(name)) {
    return absl::PermissionDeniedError("the daemon named a file outside the folder: " +
                                       name.substr(0, 200));
  }
  UniqueFd at(fcntl(folder_.get(), F_DUPFD_CLOEXEC, 0));
  for (const auto& part : std::filesystem::path(name).parent_path()) {
    mkdirat(at.get(), part.c_str(), 0750);
    UniqueFd next(openat(at.get(), part.c_str(), O_RDONLY | O_DIRECTORY | kSafeOpen));
    if (!next) return CannotWrite(name);
    at = std::move(next);
  }
  return at;
}

absl::Status DownloadFolder::CannotWrite(const std::string& name) const {
  const std::string cause =
      errno == ELOOP || errno == ENOTDIR ? "a link or a file is in the way" : std::strerror(errno);
  return absl::FailedPreconditionError("cannot write " + path_ + "/" + name + ": " + cause);
}

}  // namespace npud
