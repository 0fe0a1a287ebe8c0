// The records of ended ranks in the state folder, one file each. docs/architecture.md has the
// format. Every function may wait for the disk.
#pragma once

#include <absl/status/status.h>

#include <map>

#include "npud/daemon.pb.h"

namespace npud {

inline constexpr int kRecordFormatVersion = 1;

// By file name. A file that it cannot read is named in the log, and left as it is.
std::map<std::string, daemon::StoredRecord> LoadRecordFiles(const std::string& folder);
// A file appears only once it is whole.
absl::Status SaveRecordFile(const std::string& folder, const std::string& name,
                            const daemon::StoredRecord& record);

}  // namespace npud
