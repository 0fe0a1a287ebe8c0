#include "ipc/message.h"

#include <algorithm>
#include <charconv>

namespace npud::ipc {
namespace {

constexpr std::string_view kMagic = "NP";
constexpr size_t kVersionBytes = 2;
constexpr size_t kLengthBytes = 4;

void AppendNumber(std::string& out, size_t value, size_t width) {
  for (size_t i = 0; i < width; ++i) out += static_cast<char>(value >> (8 * i));
}

void AppendString(std::string& out, std::string_view text) {
  AppendNumber(out, text.size(), kLengthBytes);
  out += text;
}

std::optional<std::string_view> TakeString(std::string_view& bytes) {
  if (bytes.size() < kLengthBytes) return std::nullopt;
  size_t length = 0;
  for (size_t i = 0; i < kLengthBytes; ++i) {
    length |= size_t{static_cast<uint8_t>(bytes[i])} << (8 * i);
  }
  bytes.remove_prefix(kLengthBytes);
  if (length > bytes.size()) return std::nullopt;
  const std::string_view text = bytes.substr(0, length);
  bytes.remove_prefix(length);
  return text;
}

}  // namespace

std::optional<Message> Message::Decode(std::string_view bytes) {
  const size_t header_bytes = kMagic.size() + kVersionBytes;
  if (bytes.size() < header_bytes || bytes.size() > kMaxMessageBytes ||
      bytes.substr(0, kMagic.size()) != kMagic) {
    return std::nullopt;
  }
  bytes.remove_prefix(header_bytes);
  const auto type = TakeString(bytes);
  if (!type) return std::nullopt;
  Message message{std::string(*type)};
  while (!bytes.empty()) {
    const auto key = TakeString(bytes);
    const auto value = key ? TakeString(bytes) : std::nullopt;
    if (!value) return std::nullopt;
    message.Add(*key, *value);
  }
  return message;
}

std::string Message::Encode() const {
  std::string out(kMagic);
  AppendNumber(out, kProtocolVersion, kVersionBytes);
  AppendString(out, type_);
  for (const auto& [key, value] : fields_) {
    AppendString(out, key);
    AppendString(out, value);
  }
  return out;
}

Message& Message::Add(std::string_view key, std::string_view value) {
  fields_.emplace_back(key, value);
  return *this;
}

Message& Message::Set(std::string_view key, std::string_view value) {
  std::erase_if(fields_, [key](const Field& field) { return field.first == key; });
  return Add(key, value);
}

Message& Message::Set(std::string_view key, int64_t value) {
  return Set(key, std::to_string(value));
}

bool Message::Has(std::string_view key) const {
  return std::any_of(fields_.begin(), fields_.end(),
                     [key](const Field& field) { return field.first == key; });
}

std::string Message::Get(std::string_view key) const {
  for (const auto& [name, value] : fields_) {
    if (name == key) return value;
  }
  return "";
}

std::optional<int64_t> Message::FindInt(std::string_view key) const {
  const std::string text = Get(key);
  int64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(value)
                                                                  : std::nullopt;
}

std::vector<std::string> Message::GetAll(std::string_view key) const {
  std::vector<std::string> values;
  for (const auto& [name, value] : fields_) {
    if (name == key) values.push_back(value);
  }
  return values;
}

}  // namespace npud::ipc
