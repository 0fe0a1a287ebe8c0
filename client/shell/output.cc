#include "client/shell/output.h"

#include <absl/strings/ascii.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

namespace npud {
namespace {

size_t Width(const std::string& text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; });
}

}  // namespace

bool IsTerminal(FILE* out) {
  const char* kind = std::getenv("TERM");
  return isatty(fileno(out)) == 1 && (kind == nullptr || std::string_view(kind) != "dumb");
}

ExitCode FinishOutput(ExitCode code) {
  if (std::fflush(stdout) == 0 && std::ferror(stdout) == 0) return code;
  // A reader such as head leaves once it has had enough.
  struct stat out {};
  if (fstat(STDOUT_FILENO, &out) != 0 || S_ISFIFO(out.st_mode) || S_ISSOCK(out.st_mode))
    return code;
  PrintNotice("the output could not be written; check whether the disk is full");
  return code == kSucceeded ? kFailed : code;
}

void PrintLine(const std::string& text) {
  std::puts(Printable(text).c_str());
  std::fflush(stdout);
}

void PrintJson(const Json& json) { std::puts(JsonText(json, 2).c_str()); }

void PrintNotice(const std::string& text) {
  std::fflush(stdout);
  std::fprintf(stderr, "npuctl: %s\n", Printable(text).c_str());
}

ExitCode Fail(const Arguments& arguments, ExitCode code, const std::string& error) {
  if (arguments.json()) PrintJson({{"error", error}});
  PrintNotice(error);
  return code;
}

void PrintResult(const Arguments& arguments, const Json& json, const Row& lines) {
  if (arguments.json()) return PrintJson(json);
  for (const std::string& line : lines) PrintLine(line);
}

ExitCode PrintResult(const Arguments& arguments, Json json, Row lines,
                     const std::vector<HostError>& errors, size_t host_count,
                     const char* if_empty) {
  PrintErrors(errors);
  json.update(ErrorsAsJson(errors));
  if (lines.empty() && errors.empty() && if_empty != nullptr) lines = {if_empty};
  PrintResult(arguments, json, lines);
  if (errors.empty()) return kSucceeded;
  if (errors.size() < host_count) return kPartial;
  return CountUnreachable(errors) == errors.size() ? kUnreachable : kFailed;
}

void PrintErrors(const std::vector<HostError>& errors) {
  for (const std::string& line : DescribeErrors(errors)) PrintNotice(line);
}

void PrintTable(const std::vector<Row>& rows) {
  for (const std::string& line : FormatTable(rows)) std::puts(line.c_str());
}

std::string CutToWidth(const std::string& text, size_t width) {
  size_t end = 0;
  while (end < text.size() && ((text[end] & 0xC0) == 0x80 || width-- > 0)) ++end;
  return text.substr(0, end);
}

Row FormatTable(const std::vector<Row>& rows) {
  if (rows.size() == 1) return {};
  std::vector<size_t> widths(rows.front().size());
  for (size_t row = 1; row < rows.size(); ++row) {
    for (size_t column = 0; column < widths.size(); ++column) {
      if (rows[row][column].empty()) continue;
      widths[column] = std::max(
          {widths[column], Width(rows.front()[column]), Width(Printable(rows[row][column]))});
    }
  }
  Row lines;
  for (const Row& row : rows) {
    std::string& line = lines.emplace_back();
    for (size_t column = 0; column < widths.size(); ++column) {
      if (widths[column] == 0) continue;
      const std::string cell = row[column].empty() ? "-" : Printable(row[column]);
      line += cell + std::string(widths[column] - Width(cell) + 2, ' ');
    }
    absl::StripTrailingAsciiWhitespace(&line);
  }
  return lines;
}

}  // namespace npud
