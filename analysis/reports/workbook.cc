#include <xlsxwriter.h>

#include "analysis/reports/report.h"
#include "common/base/text.h"

namespace npud::analysis {
namespace {

constexpr size_t kMaxCellBytes = 8000;
constexpr size_t kMaxSheetRows = 1'000'000;

// A string is always written as one, so that a name which begins with '=' is no formula.
void WriteSheet(lxw_workbook* book, const Table& table, lxw_format* heading) {
  lxw_worksheet* sheet =
      workbook_add_worksheet(book, table.title.substr(0, LXW_SHEETNAME_MAX).c_str());
  const auto columns = static_cast<lxw_col_t>(table.columns.size());
  const auto rows = static_cast<lxw_row_t>(std::min(table.rows.size(), kMaxSheetRows));
  for (lxw_col_t column = 0; column < columns; ++column) {
    const bool is_text = rows > 0 && table.rows[0][column].is_string();
    worksheet_set_column(sheet, column, column, is_text ? 44 : 20, nullptr);
    worksheet_write_string(sheet, 0, column, table.columns[column].c_str(), heading);
  }
  for (lxw_row_t row = 0; row < rows; ++row) {
    for (lxw_col_t column = 0; column < columns; ++column) {
      const Json& cell = table.rows[row][column];
      if (cell.is_number() && std::isfinite(cell.get<double>())) {
        worksheet_write_number(sheet, row + 1, column, cell, nullptr);
      } else if (!cell.is_null()) {
        worksheet_write_string(sheet, row + 1, column,
                               Printable(CellText(cell).substr(0, kMaxCellBytes)).c_str(), nullptr);
      }
    }
  }
  worksheet_freeze_panes(sheet, 1, 0);
  worksheet_autofilter(sheet, 0, 0, rows, columns - 1);
}

}  // namespace

void WriteWorkbook(const std::string& path, Report& report) {
  DraftFile draft(path);
  lxw_workbook* book = workbook_new(draft.name().c_str());
  lxw_format* heading = workbook_add_format(book);
  format_set_bold(heading);
  for (const Table& table : report.tables) WriteSheet(book, table, heading);
  if (const lxw_error error = workbook_close(book); error != LXW_NO_ERROR)
    draft.Fail(lxw_strerror(error));
  draft.Publish(report);
}

}  // namespace npud::analysis
