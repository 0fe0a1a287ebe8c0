#include "analysis/readers/input.h"

#include <zlib.h>

#include <cmath>
#include <cstring>

#include "common/base/text.h"

namespace npud::analysis {
namespace {

constexpr size_t kReadBytes = 1 << 18;
constexpr size_t kMaxJsonFileBytes = size_t{1} << 30;
constexpr int kMaxJsonDepth = 64;
constexpr int64_t kMaxMicroseconds = 4'000'000'000'000'000;  // The year 2096.
constexpr Ns kMaxDuration = Ns{1} << 50;

bool IsShallow(std::string_view text) {
  int depth = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size() && depth <= kMaxJsonDepth; ++i) {
    if (text[i] == '\\') {
      ++i;
    } else if (text[i] == '"') {
      in_string = !in_string;
    } else if (!in_string) {
      depth += static_cast<int>(text[i] == '[' || text[i] == '{') -
               static_cast<int>(text[i] == ']' || text[i] == '}');
    }
  }
  return depth <= kMaxJsonDepth;
}

}  // namespace

std::atomic<int64_t>& BytesRead() {
  static std::atomic<int64_t> bytes = 0;
  return bytes;
}

Input::Input(std::string path) : path_(std::move(path)) {
  gzFile file = gzopen(path_.c_str(), "rbe");
  if (file == nullptr) Fail(std::strerror(errno));
  file_.reset(file, gzclose);
  gzbuffer(file, 1 << 16);
}

bool Input::ReadMore(std::string& buffer) {
  const size_t before = buffer.size();
  buffer.resize(before + kReadBytes);
  const int count = gzread(file_.get(), buffer.data() + before, kReadBytes);
  int error = Z_OK;
  gzerror(file_.get(), &error);
  if (error == Z_ERRNO) Fail(std::strerror(errno));
  if (error != Z_OK) Fail("its compressed data is truncated or damaged; copy or capture it again");
  buffer.resize(before + count);
  if (std::exchange(at_start_, false) && buffer.starts_with("\xEF\xBB\xBF")) buffer.erase(0, 3);
  const int64_t offset = gzoffset(file_.get());
  BytesRead() += offset - std::exchange(offset_, offset);
  return count > 0;
}

void Input::Fail(const std::string& cause) const { throw Error(path_ + ": " + cause); }

Json ParseShallowJson(std::string_view text) {
  Json json = IsShallow(text) ? Json::parse(text, nullptr, false) : Json();
  return json.is_discarded() ? Json() : std::move(json);
}

Json ReadJsonFile(const std::string& path) {
  Input input(path);
  std::string text;
  while (input.ReadMore(text)) {
    if (text.size() > kMaxJsonFileBytes) input.Fail("it is over the limit of 1 GB");
  }
  Json json = ParseShallowJson(text);
  if (!json.is_structured())
    input.Fail(
        "it is not valid JSON, or is truncated; copy the file again, or parse the capture again");
  return json;
}

std::optional<Ns> ParseMicroseconds(std::string_view text) {
  const auto is_padding = [](char byte) { return byte == '"' || (byte > 0 && byte <= ' '); };
  while (!text.empty() && is_padding(text.front())) text.remove_prefix(1);
  while (!text.empty() && is_padding(text.back())) text.remove_suffix(1);
  if (text.empty()) return std::nullopt;
  const auto is_digit = [&](size_t at) {
    return at < text.size() && text[at] >= '0' && text[at] <= '9';
  };
  size_t at = 0;
  int64_t whole = 0;
  for (; is_digit(at) && whole <= kMaxMicroseconds; ++at) whole = whole * 10 + (text[at] - '0');
  int64_t tenths_of_ns = 0;
  if (at > 0 && at < text.size() && text[at] == '.') {
    for (int scale = 1000; is_digit(++at); scale /= 10)
      tenths_of_ns += int64_t{scale} * (text[at] - '0');
  }
  if (at > 0 && at == text.size() && whole <= kMaxMicroseconds)
    return whole * 1000 + (tenths_of_ns + 5) / 10;
  const auto number = ParseNumber(text);  // A sign or an exponent.
  if (!number.ok() || std::abs(*number) > static_cast<double>(kMaxMicroseconds))
    return std::nullopt;
  return std::llround(*number * 1000);
}

Ns EndOf(Ns start, Ns duration) { return start + std::clamp<Ns>(duration, 0, kMaxDuration); }

}  // namespace npud::analysis
