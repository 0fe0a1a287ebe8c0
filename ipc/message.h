// A packet between npud and a shim. Only ipc/codec.h looks inside; other code uses ipc/protocol.h.
//
// One message is one SOCK_SEQPACKET packet: "NP", a 16-bit version, then strings that each follow
// a 32-bit length, all little-endian. The first string is the type; the rest are key, value pairs.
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

  bool Has(std::string_view key) const;
  // The key's first value, or "" if it is absent.
  std::string Get(std::string_view key) const;
  // Nothing if the key is absent or is not an integer.
  std::optional<int64_t> FindInt(std::string_view key) const;
  int64_t GetInt(std::string_view key, int64_t fallback = 0) const {
    return FindInt(key).value_or(fallback);
  }
  std::vector<std::string> GetAll(std::string_view key) const;

  bool operator==(const Message&) const = default;

 private:
  std::string type_;
  std::vector<Field> fields_;
};

}  // namespace npud::ipc
