// The messages between npud and a shim. docs/architecture.md lists their types and fields.
//
// One message is one SOCK_SEQPACKET packet: "NP", a 16-bit version, then strings that each follow
// a 32-bit length, all little-endian. The first string is the type; the rest are key, value pairs.
// The protocol grows by addition: a reader skips the types and keys that it does not know.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace npud::ipc {

inline constexpr uint16_t kProtocolVersion = 1;
inline constexpr size_t kMaxMessageBytes = size_t{64} * 1024;

// In an "arm" message, the keys that carry trace options start with this.
inline constexpr std::string_view kOptionPrefix = "option.";

class Message {
 public:
  using Field = std::pair<std::string, std::string>;

  Message() = default;
  explicit Message(std::string type) : type_(std::move(type)) {}

  // Returns nothing unless `bytes` is exactly one well-formed message.
  static std::optional<Message> Decode(std::string_view bytes);
  std::string Encode() const;

  const std::string& type() const { return type_; }
  const std::vector<Field>& fields() const { return fields_; }

  // Add appends, so that a key can repeat. Set replaces all of the key's values.
  Message& Add(std::string_view key, std::string_view value);
  Message& Set(std::string_view key, std::string_view value);
  Message& Set(std::string_view key, int64_t value);
  void Erase(std::string_view key);

  bool Has(std::string_view key) const;
  bool Contains(std::string_view key, std::string_view value) const;
  // The key's first value, or "" if it is absent.
  std::string Get(std::string_view key) const;
  // Returns `fallback` if the key is absent or is not an integer.
  int64_t GetInt(std::string_view key, int64_t fallback = 0) const;
  std::vector<std::string> GetAll(std::string_view key) const;

  bool operator==(const Message& other) const {
    return type_ == other.type_ && fields_ == other.fields_;
  }

 private:
  std::string type_;
  std::vector<Field> fields_;
};

}  // namespace npud::ipc
