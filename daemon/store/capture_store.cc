#include "daemon/store/capture_store.h"

namespace npud {

CaptureStore::CaptureStore(CoreClient& core, StateFile& file)
    : core_(core),
      file_(file),
      saver_(file, StateFile::Table::kCaptures, "capture records", kSaveTimeout,
             [this](const std::vector<std::string>& ids) { return Rows(ids); }) {}

absl::Status CaptureStore::Start() {
  const auto records = file_.Read<daemon::StoredCapture>(StateFile::Table::kCaptures);
  if (!records.ok()) return records.status();
  core_.SetStorage(this);
  for (const daemon::StoredCapture& record : *records) core_.core().Restore(record);
  core_.Post([] {});  // Has the loop schedule their deadlines.
  return absl::OkStatus();
}

std::vector<StateFile::Change> CaptureStore::Rows(const std::vector<std::string>& ids) {
  std::vector<StateFile::Change> changes;
  core_.OnLoop([&] {
    for (const std::string& id : ids) {
      changes.push_back({id, core_.core().Record(id).SerializeAsString()});
    }
  });
  return changes;
}

}  // namespace npud
