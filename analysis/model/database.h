// SQLite, with every failure as an Error that names the file.
#pragma once

#include <functional>
#include <memory>

#include "analysis/model/profile.h"

struct sqlite3;
struct sqlite3_stmt;

namespace npud::analysis {

class Database {
 public:
  class Row {
   public:
    explicit Row(sqlite3_stmt* statement) : statement_(statement) {}
    bool IsNull(int column) const;
    int64_t Integer(int column) const;
    double Number(int column) const;
    std::string Text(int column) const;

   private:
    sqlite3_stmt* statement_;
  };

  using OnRow = std::function<void(const Row&)>;
  enum class Mode { kRead, kCreate };
  Database(std::string path, Mode mode);

  // Only real tables: a view in a foreign file could run without end.
  bool Has(const std::string& table, const std::string& column = "") const;
  void Query(const std::string& sql, const OnRow& on_row = nullptr) const;
  // Does nothing unless all of `tables` are there.
  void QueryIfPresent(std::initializer_list<const char*> tables, const std::string& sql,
                      const OnRow& on_row) const;
  // Each row is an array of numbers and strings.
  void Insert(const std::string& table, const std::string& columns,
              const std::vector<Json>& rows) const;

 private:
  std::shared_ptr<sqlite3_stmt> Prepare(const std::string& sql) const;
  [[noreturn]] void Fail() const;

  std::string path_;
  std::shared_ptr<sqlite3> database_;
};

}  // namespace npud::analysis
