#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <string>

#include "common/base/unique_fd.h"

namespace npud {

// The daemon's hold on its runtime folder. The folder itself stays, because containers mount it.
class RuntimeFolder {
 public:
  // Takes the first folder that this user can write. Fails if another daemon holds it.
  static absl::StatusOr<std::unique_ptr<RuntimeFolder>> Claim();
  ~RuntimeFolder();

  const std::string& path() const { return path_; }

  // `name` is one of the socket names in ipc/runtime_dir.h.
  absl::StatusOr<UniqueFd> Listen(int type, const char* name) const;

 private:
  RuntimeFolder(std::string path, UniqueFd lock) : path_(std::move(path)), lock_(std::move(lock)) {}

  std::string path_;
  UniqueFd lock_;
};

}  // namespace npud
