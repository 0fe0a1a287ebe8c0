// npud.db in --state-dir: rules and capture records. docs/architecture.md has the format.
#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <mutex>
#include <string>
#include <vector>

struct sqlite3;

namespace npud {

// Thread-safe. Every call may wait for the disk, so none is made on the loop once it runs.
class StateFile {
 public:
  static constexpr int kFormatVersion = 1;

  enum class Table { kRules, kCaptures };
  struct Change {
    std::string id;
    std::string record;  // Empty removes it.
  };

  // Makes the folder and the file if they are absent, and keeps other daemons out of it.
  static absl::StatusOr<std::unique_ptr<StateFile>> Open(const std::string& dir);

  // Oldest first.
  template <typename Record>
  absl::StatusOr<std::vector<Record>> Read(Table table) {
    const auto rows = ReadColumn(table, "record");
    if (!rows.ok()) return rows.status();
    std::vector<Record> records;
    for (const std::string& row : *rows) {
      if (!records.emplace_back().ParseFromString(row)) return Damaged();
    }
    return records;
  }

  // In the same order.
  absl::StatusOr<std::vector<std::string>> ReadIds(Table table) { return ReadColumn(table, "id"); }

  // All of them or none. They then survive a kill; rules also a power cut, since only they wait
  // for the disk itself.
  absl::Status Write(Table table, const std::vector<Change>& changes);

 private:
  absl::StatusOr<std::vector<std::string>> ReadColumn(Table table, const char* column);
  // Binds `values` as blobs. Adds the first column of each row to `rows`.
  absl::Status Run(const std::string& sql, const std::vector<std::string_view>& values = {},
                   std::vector<std::string>* rows = nullptr);
  absl::Status Prepare();
  absl::Status Damaged() const;

  std::string path_;
  std::mutex mutex_;
  std::shared_ptr<sqlite3> database_;
};

}  // namespace npud
