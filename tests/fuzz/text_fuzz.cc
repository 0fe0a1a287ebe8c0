// What people type and save: values, text files, and options in any dialect; and the JSON check.
#include <nlohmann/json.hpp>

#include "common/base/json_check.h"
#include "common/base/text_file.h"
#include "common/request/config_file.h"
#include "common/request/output_roots.h"
#include "shim/native/own_request.h"
#include "tests/fuzz/targets.h"

void npud::fuzz::Text(std::string_view bytes) {
  if (const auto number = ParseInteger(bytes); number.ok()) {
    Require(*ParseInteger(std::to_string(*number)) == *number);
  }
  if (const auto number = ParseNumber(bytes); number.ok()) Require(std::isfinite(*number));
  if (const auto ranges = ParseRanges(bytes); ranges.ok() && !ranges->empty()) {
    Require(*ParseRanges(FormatRanges(*ranges)) == *ranges);
  }
  ParseBool(bytes);
  ParseSeconds(bytes);
  ParseMegabytes(bytes);
  const std::string printable = Printable(bytes);
  Require(ValidUtf8(printable) == printable &&
          printable.find_first_of("\n\r\x1b") == std::string::npos);
  if (const auto text = DecodeText(bytes); text.ok()) MeaningfulLines(*text);
  request::TidyConfigText(std::string(bytes));
  if (request::CheckInsideRoots(std::string(bytes), {"/a"}).ok()) {
    Require(std::filesystem::path(bytes).lexically_normal().string().starts_with("/a"));
  }

  const ipc::Message options = AsMessage(bytes);
  shim::ReadOptions(options.fields());
  shim::ReadConfigEntries(options.fields(), options.type().empty());

  // The library also refuses huge numbers and lone surrogates, and skips a byte order mark.
  const bool is_valid = CheckJson(MemoryFile(bytes).fd.get(), {"a\""}).valid;
  const bool is_plain = bytes.size() < 200 &&
                        bytes.find_first_of(std::string_view("eE\\\xef\0", 5)) == std::string::npos;
  Require(!is_plain || is_valid == nlohmann::json::accept(bytes));
}
