// Copies one file from a daemon into a folder, and never writes outside that folder.
#pragma once

#include <atomic>

#include "client/rpc/daemon_connection.h"
#include "common/api/status.h"

namespace npud {

class DownloadFolder {
 public:
  // Makes it if it is missing.
  static absl::StatusOr<DownloadFolder> Open(const std::string& path);

  const std::string& path() const { return path_; }
  int64_t FreeBytes() const;

  // Returns the checksum in hex. The file takes `name` only once that has matched; until then it
  // is `name`.part, which a later call goes on from. `progress` grows by `size` in all.
  absl::StatusOr<std::string> Download(DaemonConnection& daemon, v1::ReadFileRequest request,
                                       const std::string& name, int64_t size,
                                       std::atomic<int64_t>& progress) const;
  absl::Status Write(const std::string& name, const std::string& text) const;

 private:
  DownloadFolder(std::string path, UniqueFd folder)
      : path_(std::move(path)), folder_(std::move(folder)) {}

  // The folder that holds `name`, reached through no link.
  absl::StatusOr<UniqueFd> ParentOf(const std::string& name) const;
  absl::Status CannotWrite(const std::string& name) const;

  std::string path_;
  UniqueFd folder_;
};

}  // namespace npud
