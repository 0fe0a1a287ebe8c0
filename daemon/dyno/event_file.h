// One of TensorBoard's event files. Every call may block.
#pragma once

#include <absl/status/status.h>

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace npud {

struct Scalar {
  std::string tag;
  double value = 0;
  double unix_s = 0;
};

// Steps count the scalars whose tags are equal up to the first '/', as in msMonitor. They go on
// from those that the file already has.
class EventFile {
 public:
  explicit EventFile(std::filesystem::path path) : path_(std::move(path)) {}

  // Makes the file and its folder if they are missing. Adds all of `scalars`, or none.
  absl::Status Append(const std::vector<Scalar>& scalars);

 private:
  // A reader stops at damage, so a damaged file is moved aside.
  absl::Status ReadSteps();

  const std::filesystem::path path_;
  std::optional<std::map<std::string, int64_t>> next_steps_;
};

}  // namespace npud
