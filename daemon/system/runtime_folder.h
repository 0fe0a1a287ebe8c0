#pragma once

#include <absl/status/statusor.h>
#include <sys/stat.h>

#include <string>

#include "common/base/unique_fd.h"
#include "ipc/runtime_dir.h"

namespace npud {

// The daemon's hold on its runtime folder. The folder itself stays, because containers mount it.
class RuntimeFolder {
 public:
  // Takes the first folder that this user can write. Fails if another daemon holds it.
  static absl::StatusOr<RuntimeFolder> Claim();

  const std::string& path() const { return dir_.path; }

  // Makes again what has been removed, with the mode and group that the folder had.
  // ALREADY_EXISTS if another daemon has taken the folder in the meantime.
  absl::Status Reclaim();
  // `name` is one of the socket names in ipc/runtime_dir.h.
  absl::StatusOr<UniqueFd> Listen(int type, const char* name) const;

 private:
  static constexpr auto kAnyGroup = static_cast<gid_t>(-1);

  explicit RuntimeFolder(ipc::RuntimeDir dir) : dir_(std::move(dir)) {}

  absl::Status Prepare() const;
  absl::Status Lock();

  ipc::RuntimeDir dir_;
  mode_t mode_ = dir_.per_user ? 0700 : 0755;
  gid_t group_ = kAnyGroup;
  UniqueFd lock_;
};

}  // namespace npud
