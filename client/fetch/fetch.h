// Brings a capture's files from every host into one folder.
#pragma once

#include "client/capture/gaps.h"

namespace npud {

struct FetchProgress {
  std::atomic<int64_t> bytes_done = 0;
  std::atomic<int64_t> ranks_done = 0;
  int64_t bytes = 0;
  int64_t ranks = 0;
};

struct FetchResult {
  Json manifest;
  Row paths;     // Of the ranks that were copied whole.
  Row failures;  // For each other rank: its host, its number and the cause.
  int64_t bytes = 0;
  std::vector<HostError> errors;  // If no rank was tried, these say why.
  absl::Status manifest_written;
  Gaps gaps;
};

// A second call goes on where the first stopped. `progress` runs on the calling thread.
FetchResult Fetch(Fleet& fleet, const std::string& id, const std::string& path,
                  const std::function<void(const FetchProgress&)>& progress);

}  // namespace npud
