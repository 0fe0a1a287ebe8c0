#include "daemon/records/record_files.h"

#include <fcntl.h>
#include <spdlog/spdlog.h>
#include <sys/stat.h>

#include <cstring>
#include <filesystem>

#include "common/base/unique_fd.h"

namespace npud {

std::map<std::string, daemon::StoredRecord> LoadRecordFiles(const std::string& folder) {
  std::map<std::string, daemon::StoredRecord> records;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(folder, ignored)) {
    if (entry.path().extension() == ".draft") std::filesystem::remove(entry.path(), ignored);
    if (entry.path().extension() != ".record") continue;
    const UniqueFd file(open(entry.path().c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    daemon::StoredRecord record;
    if (file && record.ParseFromFileDescriptor(file.get()) &&
        record.format_version() == kRecordFormatVersion) {
      records[entry.path().filename()] = std::move(record);
    } else {
      spdlog::warn("{} is damaged, or is from a newer npud; it is skipped", entry.path().string());
    }
  }
  return records;
}

absl::Status SaveRecordFile(const std::string& folder, const std::string& name,
                            const daemon::StoredRecord& record) {
  mkdir(folder.c_str(), 0700);
  const std::string path = folder + "/" + name;
  const std::string draft = path + "." + std::to_string(gettid()) + ".draft";
  const UniqueFd file(open(draft.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600));
  if (file && record.SerializeToFileDescriptor(file.get()) &&
      rename(draft.c_str(), path.c_str()) == 0) {
    return absl::OkStatus();
  }
  const std::string cause = std::strerror(errno);
  unlink(draft.c_str());
  return absl::UnavailableError("cannot save " + path + ": " + cause);
}

}  // namespace npud
