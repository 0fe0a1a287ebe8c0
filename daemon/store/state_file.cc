#include "daemon/store/state_file.h"

#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <sqlite3.h>

#include <cstring>
#include <filesystem>

#include "common/base/unique_fd.h"

namespace npud {
namespace {

const char* TableName(StateFile::Table table) {
  return table == StateFile::Table::kRules ? "rules" : "captures";
}

}  // namespace

absl::StatusOr<std::unique_ptr<StateFile>> StateFile::Open(const std::string& dir) {
  auto file = std::make_unique<StateFile>();
  file->path_ = dir + "/npud.db";
  std::error_code ignored;
  std::filesystem::create_directories(dir, ignored);
  // It holds every user's records, and SQLite would make it readable by all.
  if (!UniqueFd(open(file->path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600))) {
    return absl::FailedPreconditionError(
        absl::StrCat("cannot open ", file->path_, ": ", std::strerror(errno),
                     "; set --state-dir to a folder that npud can write to"));
  }
  sqlite3* database = nullptr;
  sqlite3_open_v2(file->path_.c_str(), &database, SQLITE_OPEN_READWRITE, nullptr);
  file->database_.reset(database, sqlite3_close);
  if (absl::Status status = file->Prepare(); !status.ok()) return status;
  return file;
}

absl::Status StateFile::Prepare() {
  std::vector<std::string> version;
  absl::Status status = Run("PRAGMA locking_mode = EXCLUSIVE");
  if (status.ok()) status = Run("BEGIN EXCLUSIVE");
  if (status.ok()) status = Run("PRAGMA user_version", {}, &version);
  if (!status.ok()) return status;
  if (version.at(0) == "0") {
    for (const Table table : {Table::kRules, Table::kCaptures}) {
      status.Update(Run(absl::StrCat("CREATE TABLE ", TableName(table),
                                     " (id TEXT PRIMARY KEY, record BLOB NOT NULL)")));
    }
    status.Update(Run(absl::StrCat("PRAGMA user_version = ", kFormatVersion)));
  } else if (version[0] != std::to_string(kFormatVersion)) {
    return absl::FailedPreconditionError(
        absl::StrCat(path_, " has format ", version[0], ", but this npud supports format ",
                     kFormatVersion, "; upgrade npud, or give another --state-dir"));
  }
  if (status.ok()) status = Run("COMMIT");
  // On a full disk it stays as it is, and is only slower.
  if (status.ok()) Run("PRAGMA journal_mode = WAL").IgnoreError();
  return status;
}

absl::StatusOr<std::vector<std::string>> StateFile::ReadColumn(Table table, const char* column) {
  const std::lock_guard lock(mutex_);
  std::vector<std::string> rows;
  const absl::Status status = Run(
      absl::StrCat("SELECT ", column, " FROM ", TableName(table), " ORDER BY rowid"), {}, &rows);
  if (!status.ok()) return status;
  return rows;
}

absl::Status StateFile::Write(Table table, const std::vector<Change>& changes) {
  const std::string name = TableName(table);
  const std::string remove = "DELETE FROM " + name + " WHERE id = CAST(?1 AS TEXT)";
  const std::string put =
      "INSERT INTO " + name +
      " VALUES (CAST(?1 AS TEXT), ?2) ON CONFLICT (id) DO UPDATE SET record = ?2";
  const std::lock_guard lock(mutex_);
  absl::Status status =
      Run(table == Table::kRules ? "PRAGMA synchronous = FULL" : "PRAGMA synchronous = NORMAL");
  if (status.ok()) status = Run("BEGIN");
  for (const auto& [id, record] : changes) {
    if (status.ok()) status = record.empty() ? Run(remove, {id}) : Run(put, {id, record});
  }
  if (status.ok()) status = Run("COMMIT");
  if (!status.ok()) Run("ROLLBACK").IgnoreError();
  return status;
}

absl::Status StateFile::Run(const std::string& sql, const std::vector<std::string_view>& values,
                            std::vector<std::string>* rows) {
  sqlite3_stmt* statement = nullptr;
  int result = sqlite3_prepare_v2(database_.get(), sql.c_str(), -1, &statement, nullptr);
  const std::shared_ptr<sqlite3_stmt> owner(statement, sqlite3_finalize);
  for (int i = 0; i < std::ssize(values) && result == SQLITE_OK; ++i) {
    result = sqlite3_bind_blob64(statement, i + 1, values[i].data(), values[i].size(), nullptr);
  }
  while (result == SQLITE_OK || result == SQLITE_ROW) {
    result = sqlite3_step(statement);
    if (result != SQLITE_ROW || rows == nullptr) continue;
    const auto* bytes = static_cast<const char*>(sqlite3_column_blob(statement, 0));
    rows->emplace_back(bytes, bytes + sqlite3_column_bytes(statement, 0));
  }
  if (result == SQLITE_DONE) return absl::OkStatus();
  if (result == SQLITE_NOTADB || result == SQLITE_CORRUPT) return Damaged();
  if (result == SQLITE_FULL) {
    return absl::ResourceExhaustedError("the disk that holds " + path_ +
                                        " is full; free some space");
  }
  return absl::FailedPreconditionError(
      result == SQLITE_BUSY ? "another npud uses " + path_ + "; give each npud its own --state-dir"
                            : path_ + ": " + sqlite3_errmsg(database_.get()));
}

absl::Status StateFile::Damaged() const {
  return absl::DataLossError(
      path_ +
      " is damaged, or is not an npud state file; move it away to start with an empty state");
}

}  // namespace npud
