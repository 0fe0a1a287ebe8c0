#include "analysis/readers/csv.h"

#include <absl/strings/numbers.h>

#include "common/base/text.h"

namespace npud::analysis {
namespace {

constexpr size_t kMaxRowBytes = 16 << 20;

}  // namespace

CsvReader::CsvReader(const std::string& path) : input_(path) {
  input_.ReadMore(buffer_);
  if (buffer_.starts_with("\xFF\xFE") || buffer_.starts_with("\xFE\xFF"))
    input_.Fail("it is in UTF-16; save it as CSV in UTF-8, or use the profiler's own file");
  const std::string_view first_line =
      std::string_view(buffer_).substr(0, buffer_.find_first_of("\r\n"));
  separator_ = std::ranges::max(std::string_view(",;\t"), {},
                                [&](char each) { return std::ranges::count(first_line, each); });
  if (!ReadRow()) input_.Fail("it is empty");
  for (const std::string& cell : cells_) headings_.push_back(Lower(Trim(cell)));
}

size_t CsvReader::Find(std::initializer_list<std::string_view> headings) const {
  for (const std::string_view heading : headings) {
    const auto found = std::ranges::find(headings_, Lower(heading));
    if (found != headings_.end()) return found - headings_.begin();
  }
  return kAbsent;
}

size_t CsvReader::Require(std::initializer_list<std::string_view> headings) const {
  const size_t column = Find(headings);
  if (column == kAbsent) {
    input_.Fail("its first line has no column '" + std::string(*headings.begin()) +
                "'; use the file as the profiler wrote it");
  }
  return column;
}

bool CsvReader::NextRow() {
  while (ReadRow()) {
    if (std::ranges::all_of(cells_, [](const std::string& cell) { return Trim(cell).empty(); }))
      continue;
    if (cells_.size() >= headings_.size()) return true;
    if (!row_has_ended_)
      input_.Fail("row " + std::to_string(row_) +
                  " is truncated; copy the file again, or parse the capture again");
    ++short_rows_;
  }
  return false;
}

std::string_view CsvReader::Cell(size_t column) const {
  if (column == kAbsent) return "";
  std::string_view cell = cells_[column];
  cell.remove_prefix(std::min(cell.find_first_not_of(" \t"), cell.size()));
  cell = cell.substr(0, cell.find_last_not_of(" \t\r") + 1);
  return cell == "N/A" ? "" : cell;
}

// A spreadsheet may group digits. If it separates cells with something else than a comma, it may
// also use a decimal comma.
std::string CsvReader::NumberText(size_t column) const {
  std::string text(Cell(column));
  const size_t comma = text.rfind(',');
  if (comma == std::string::npos) return text;
  const size_t point = text.rfind('.');
  if ((point != std::string::npos && point > comma) || text.find(',') != comma) {
    std::erase(text, ',');
  } else if (point != std::string::npos || separator_ != ',' || text.size() - comma != 4) {
    std::erase(text, '.');
    std::ranges::replace(text, ',', '.');
  }
  return text;
}

void CsvReader::RefuseAmbiguousNumber(size_t column) const {
  const std::string text = NumberText(column);
  if (text.find(',') == std::string::npos) return;
  input_.Fail("row " + std::to_string(row_) + ", " + headings_[column] + ": the comma in " +
              Printable(text) +
              " could be a thousands separator or a decimal mark; save the numbers without commas");
}

std::optional<double> CsvReader::Number(size_t column) const {
  if (Cell(column).empty()) return std::nullopt;
  double number = 0;
  const bool is_number = absl::SimpleAtod(NumberText(column), &number);
  if (!is_number || !(std::abs(number) <= 1e12)) FailAt(column);
  return number;
}

std::optional<Ns> CsvReader::Microseconds(size_t column) const {
  const auto time = ParseMicroseconds(NumberText(column));
  if (!time && !Cell(column).empty()) FailAt(column);
  return time;
}

bool CsvReader::ReadRow() {
  cells_.assign(1, "");
  ++row_;
  row_has_ended_ = false;
  bool quoted = false;
  char previous = '\0';
  for (size_t size = 0; size < kMaxRowBytes; ++size) {
    if (at_ == buffer_.size()) {
      buffer_.clear();
      at_ = 0;
      if (!input_.ReadMore(buffer_) || buffer_.empty()) {
        if (quoted) input_.Fail("row " + std::to_string(row_) + " is truncated inside quotes");
        return size > 0;
      }
    }
    const char byte = buffer_[at_++];
    if (byte == '"') {
      if (!quoted && previous == '"') cells_.back() += '"';
      quoted = !quoted;
    } else if (quoted || (byte != separator_ && byte != '\n' && byte != '\r')) {
      cells_.back() += byte;
    } else if (byte == separator_) {
      cells_.emplace_back();
    } else if (std::exchange(line_end_, byte) != '\r' || byte != '\n' || size > 0) {
      return row_has_ended_ = true;
    }
    previous = byte;
  }
  input_.Fail("row " + std::to_string(row_) +
              " is over the limit of 16 MB; check that the file is a CSV table");
}

void CsvReader::FailAt(size_t column) const {
  input_.Fail("row " + std::to_string(row_) + ", " + headings_[column] + ": " +
              IsNot(Cell(column), "a number in range").text);
}

}  // namespace npud::analysis
