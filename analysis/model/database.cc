#include "analysis/model/database.h"

#include <absl/strings/str_replace.h>
#include <sqlite3.h>

#include "common/base/text.h"

namespace npud::analysis {

bool Database::Row::IsNull(int column) const {
  return sqlite3_column_type(statement_, column) == SQLITE_NULL;
}
int64_t Database::Row::Integer(int column) const {
  return sqlite3_column_int64(statement_, column);
}
double Database::Row::Number(int column) const { return sqlite3_column_double(statement_, column); }

std::string Database::Row::Text(int column) const {
  const auto* text = reinterpret_cast<const char*>(sqlite3_column_text(statement_, column));
  return text != nullptr ? text : "";
}

Database::Database(std::string path, Mode mode) : path_(std::move(path)) {
  // Even a reader would otherwise leave files beside a database that is in WAL mode.
  std::string uri =
      "file:" + absl::StrReplaceAll(path_, {{"%", "%25"}, {"?", "%3f"}, {"#", "%23"}});
  uri += mode == Mode::kRead ? "?mode=ro&immutable=1" : "?mode=rwc";
  sqlite3* opened = nullptr;
  const int result = sqlite3_open_v2(
      uri.c_str(), &opened, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE | SQLITE_OPEN_URI, nullptr);
  database_.reset(opened, sqlite3_close);
  if (result != SQLITE_OK) Fail();
}

bool Database::Has(const std::string& table, const std::string& column) const {
  bool found = false;
  Query(
      "SELECT c.name FROM sqlite_master t, pragma_table_info(t.name) c WHERE t.type = 'table' AND "
      "t.name = '" +
          table + "'",
      [&](const Row& row) { found |= column.empty() || row.Text(0) == column; });
  return found;
}

void Database::Query(const std::string& sql, const OnRow& on_row) const {
  const auto statement = Prepare(sql);
  int result = 0;
  while ((result = sqlite3_step(statement.get())) == SQLITE_ROW) on_row(Row(statement.get()));
  if (result != SQLITE_DONE) Fail();
}

void Database::QueryIfPresent(std::initializer_list<const char*> tables, const std::string& sql,
                              const OnRow& on_row) const {
  if (std::ranges::all_of(tables, [&](const char* each) { return Has(each); })) Query(sql, on_row);
}

void Database::Insert(const std::string& table, const std::string& columns,
                      const std::vector<Json>& rows) const {
  Query("BEGIN");
  Query("CREATE TABLE " + table + " (" + columns + ")");
  const std::vector<std::string> slots(SplitList(columns).size(), "?");
  const auto statement = Prepare("INSERT INTO " + table + " VALUES (" + Join(slots, ",") + ")");
  for (const Json& row : rows) {
    int slot = 0;
    for (const Json& value : row) {
      if (value.is_number()) {
        sqlite3_bind_double(statement.get(), ++slot, value);
      } else {
        sqlite3_bind_text(statement.get(), ++slot,
                          value.is_string() ? value.get_ref<const std::string&>().c_str() : "", -1,
                          nullptr);
      }
    }
    if (sqlite3_step(statement.get()) != SQLITE_DONE) Fail();
    sqlite3_reset(statement.get());
  }
  Query("COMMIT");
}

std::shared_ptr<sqlite3_stmt> Database::Prepare(const std::string& sql) const {
  sqlite3_stmt* statement = nullptr;
  if (sqlite3_prepare_v2(database_.get(), sql.c_str(), -1, &statement, nullptr) != SQLITE_OK)
    Fail();
  return {statement, sqlite3_finalize};
}

void Database::Fail() const { throw Error(path_ + ": " + sqlite3_errmsg(database_.get())); }

}  // namespace npud::analysis
