#pragma once

#include "analysis/readers/input.h"

namespace npud::analysis {

// A table whose columns are found by their headings. Quoted cells may span lines. Commas,
// semicolons or tabs separate the cells.
class CsvReader {
 public:
  static constexpr size_t kAbsent = -1;

  explicit CsvReader(const std::string& path);

  // The first of these headings that is there, in any letter case.
  size_t Find(std::initializer_list<std::string_view> headings) const;
  size_t Require(std::initializer_list<std::string_view> headings) const;

  // Skips a row that lacks cells, since it cannot be told which.
  bool NextRow();
  size_t short_rows() const { return short_rows_; }
  // Trimmed. Empty for "N/A", and for a column that is absent.
  std::string_view Cell(size_t column) const;
  // Nothing if the cell is empty; an Error if it holds something else.
  std::optional<double> Number(size_t column) const;
  std::optional<Ns> Microseconds(size_t column) const;
  // Such as 1,234 in a table of commas. Leaving those rows out would lose the largest numbers.
  void RefuseAmbiguousNumber(size_t column) const;
  [[noreturn]] void FailAt(size_t column) const;

 private:
  bool ReadRow();
  std::string NumberText(size_t column) const;

  Input input_;
  std::string buffer_;
  char separator_ = ',';
  char line_end_ = '\0';  // The last one, to take CRLF as one.
  size_t at_ = 0;
  size_t row_ = 0;
  size_t short_rows_ = 0;
  bool row_has_ended_ = false;
  std::vector<std::string> headings_;
  std::vector<std::string> cells_;
};

}  // namespace npud::analysis
