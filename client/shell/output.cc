#include "client/shell/output.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_replace.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <nlohmann/json.hpp>

#include "common/api/status.h"

namespace npud {
namespace {

size_t Width(const std::string& text) {
  return std::count_if(text.begin(), text.end(), [](char byte) { return (byte & 0xC0) != 0x80; });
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
  PrintNotice("the output could not be written; is the disk full?");
  return code == kSucceeded ? kFailed : code;
}

void PrintLine(const std::string& text) {
  std::puts(Printable(text).c_str());
  std::fflush(stdout);
}

void PrintJson(const Json& json) {
  std::puts(json.dump(2, ' ', false, Json::error_handler_t::replace).c_str());
}

void PrintNotice(const std::string& text) {
  std::fflush(stdout);
  std::fprintf(stderr, "npuctl: %s\n", Printable(text).c_str());
}

ExitCode Fail(const Arguments& arguments, ExitCode code, const std::string& error) {
  if (arguments.json()) PrintJson({{"error", error}});
  PrintNotice(error);
  return code;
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

std::string FormatBytes(int64_t bytes) {
  if (bytes < 1024) return absl::StrCat(bytes, " B");
  double size = static_cast<double>(bytes) / 1024;
  const char* unit = "KMGT";
  for (; size >= 1024 && unit[1] != '\0'; ++unit) size /= 1024;
  return absl::StrFormat("%.1f %cB", size, *unit);
}

std::string FormatSeconds(double seconds) {
  if (seconds < 0.01) return absl::StrFormat("%.1f ms", seconds * 1000);
  if (seconds < 1) return absl::StrFormat("%.0f ms", seconds * 1000);
  if (seconds < 120) return absl::StrFormat("%.1f s", seconds);
  if (seconds < 7200) return absl::StrFormat("%.0f min", seconds / 60);
  return absl::StrFormat("%.1f h", seconds / 3600);
}

std::string Counted(int64_t count, const std::string& noun) {
  return absl::StrCat(count, " ", noun, count == 1 ? "" : noun.ends_with('s') ? "es" : "s");
}

std::string Clipped(const std::string& list) {
  constexpr size_t kMostBytes = 48;
  const size_t cut = list.rfind(',', kMostBytes);
  return list.size() <= kMostBytes || cut == std::string::npos ? list
                                                               : list.substr(0, cut) + ",...";
}

std::string ShellQuote(const std::string& word) {
  const bool plain = !word.empty() && std::all_of(word.begin(), word.end(), [](char c) {
    return absl::ascii_isalnum(c) || std::string_view("_-./:,@=").find(c) != std::string_view::npos;
  });
  return plain ? word : "'" + absl::StrReplaceAll(word, {{"'", "'\\''"}}) + "'";
}

}  // namespace npud
