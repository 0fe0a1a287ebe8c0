#include "daemon/files/file_service.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <cstring>
#include <filesystem>

#include "common/api/capture_state.h"
#include "common/api/file_chunks.h"
#include "common/api/validate.h"

namespace npud {
namespace {

namespace fs = std::filesystem;
using OpenFile = std::shared_ptr<const UniqueFd>;

constexpr size_t kMaxListedFiles = 100'000;

absl::Status NoAccess(const std::string& path, const std::string& cause) {
  return absl::FailedPreconditionError(
      "npud cannot read " + path + " (" + cause +
      "), and does not have it open; copy it from that host yourself");
}

absl::Status CheckFetchable(const v1::RankResult& rank) {
  if (!IsOver(rank)) {
    return absl::FailedPreconditionError(
        "the capture has not ended; wait for it with 'npuctl wait'");
  }
  if (rank.path().starts_with('/')) return absl::OkStatus();
  return absl::NotFoundError("this rank has no files: " +
                             (rank.error().empty() ? StateName(rank.state()) : rank.error()));
}

absl::StatusOr<OpenFile> OpenByPath(const RankFiles& rank, const std::string& name) {
  const fs::path root = rank.result.path();
  const std::string path = root.parent_path() / name;
  if (!IsContainedPath(name) || *fs::path(name).begin() != root.filename()) {
    return absl::NotFoundError("the capture has no file '" + Printable(name) + "'");
  }
  UniqueFd at(open(root.parent_path().c_str(), O_PATH | O_CLOEXEC));
  for (const fs::path& part : fs::path(name)) {
    if (at) at.reset(openat(at.get(), part.c_str(), O_PATH | O_NOFOLLOW | O_CLOEXEC));
  }
  struct stat entry {};
  if (!at || fstat(at.get(), &entry) != 0) return NoAccess(path, std::strerror(errno));
  if (!S_ISREG(entry.st_mode) || entry.st_uid != rank.owner) {
    return NoAccess(path, "it is not a regular file that the job's user owns");
  }
  UniqueFd file(open(("/proc/self/fd/" + std::to_string(at.get())).c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) return NoAccess(path, std::strerror(errno));
  return std::make_shared<const UniqueFd>(std::move(file));
}

absl::StatusOr<OpenFile> OpenOne(const RankFiles& rank, const std::string& name) {
  if (!rank.held) return OpenByPath(rank, name);
  const auto found = rank.held->find(name);
  if (found != rank.held->end()) return found->second;
  return absl::NotFoundError("the capture has no file '" + Printable(name) + "'");
}

absl::StatusOr<int64_t> SizeOfPlainFile(const OpenFile& file) {
  struct stat entry {};
  if (fstat(file->get(), &entry) == 0 && S_ISREG(entry.st_mode)) return entry.st_size;
  return absl::FailedPreconditionError("the job passed something that is not a regular file");
}

absl::StatusOr<std::vector<std::string>> NamesOf(const RankFiles& rank) {
  std::vector<std::string> names;
  if (rank.held) {
    for (const auto& [name, file] : *rank.held) names.push_back(name);
    return names;
  }
  const fs::path root = rank.result.path();
  std::error_code error;
  if (!fs::is_directory(fs::symlink_status(root, error)))
    return std::vector<std::string>{root.filename()};
  size_t seen = 0;
  for (fs::recursive_directory_iterator entry(root, error), end; !error && entry != end;
       entry.increment(error)) {
    if (++seen > kMaxListedFiles) return NoAccess(root, "it contains too many files");
    if (fs::is_regular_file(entry->symlink_status(error))) {
      names.push_back(ValidUtf8(entry->path().lexically_relative(root.parent_path()).string()));
    }
  }
  if (error) return NoAccess(root, error.message());
  if (names.empty()) return NoAccess(root, "it is empty");
  return names;
}

absl::Status ListRank(const RankFiles& rank, v1::FileList::Rank& listed) {
  if (absl::Status status = CheckFetchable(rank.result); !status.ok()) return status;
  const auto names = NamesOf(rank);
  if (!names.ok()) return names.status();
  for (const std::string& name : *names) {
    const auto file = OpenOne(rank, name);
    // A name below the path may be another user's to keep secret.
    if (!file.ok() && names->size() > 1)
      return NoAccess(rank.result.path(), "some of its files are not readable");
    const auto size = file.ok() ? SizeOfPlainFile(*file) : file.status();
    if (!size.ok()) return size.status();
    v1::FileList::File& entry = *listed.add_files();
    entry.set_name(name);
    entry.set_size_bytes(*size);
  }
  return rank.held ? absl::OkStatus() : CheckNotReplaced(rank.result);
}

absl::Status StreamFile(int file, int64_t size, int64_t offset,
                        const std::function<bool(const v1::FileChunk&)>& send) {
  Sha256 digest;
  ChunkCodec codec;
  std::string bytes;
  v1::FileChunk chunk;
  for (int64_t at = 0; at < size; at += std::ssize(bytes)) {
    bytes.resize(std::min<int64_t>(kChunkLimit, (at < offset ? offset : size) - at));
    const ssize_t count = pread(file, bytes.data(), bytes.size(), at);
    if (count <= 0) {
      return absl::DataLossError(count == 0 ? "the file shrank while it was read"
                                            : std::strerror(errno));
    }
    bytes.resize(count);
    digest.Add(bytes);
    // Empty chunks show that the daemon is alive while it reads what the caller already has.
    chunk.set_zstd(at < offset ? "" : codec.Pack(bytes));
    if (!send(chunk)) return absl::CancelledError("the client disconnected");
  }
  chunk.Clear();
  chunk.set_sha256(digest.Finish());
  send(chunk);
  return absl::OkStatus();
}

}  // namespace

v1::FileList ListCaptureFiles(const CaptureFiles& capture) {
  v1::FileList list;
  list.set_id(capture.header.id());
  list.set_daemon(capture.header.daemon());
  *list.mutable_capture() = capture.header;
  for (const RankFiles& rank : capture.ranks) {
    v1::FileList::Rank& listed = *list.add_ranks();
    *listed.mutable_result() = rank.result;
    if (const absl::Status status = ListRank(rank, listed); !status.ok()) {
      listed.clear_files();
      listed.set_error(ValidUtf8(ErrorText(status)));
    }
  }
  return list;
}

absl::Status SendCaptureFile(const CaptureFiles& capture, const v1::ReadFileRequest& request,
                             const std::function<bool(const v1::FileChunk&)>& send) {
  const auto rank =
      std::find_if(capture.ranks.begin(), capture.ranks.end(), [&](const RankFiles& each) {
        return each.result.path() == request.path() && CheckFetchable(each.result).ok();
      });
  if (rank == capture.ranks.end())
    return absl::NotFoundError("no rank of the capture has that path");
  const auto file = OpenOne(*rank, request.name());
  const auto size = file.ok() ? SizeOfPlainFile(*file) : file.status();
  if (!size.ok()) return size.status();
  if (request.offset() < 0 || request.offset() > *size) {
    return absl::OutOfRangeError("the offset is outside the file");
  }
  return StreamFile((*file)->get(), *size, request.offset(), send);
}

}  // namespace npud
