// Each has a file of its name in this folder. A target aborts if a property does not hold.
#pragma once

#include <sys/mman.h>

#include <cstdlib>
#include <string>
#include <string_view>

#include "common/base/unique_fd.h"
#include "ipc/message.h"

namespace npud::fuzz {

void Config(std::string_view bytes);
void Daemon(std::string_view bytes);
void Datagram(std::string_view bytes);
void Flags(std::string_view bytes);
void Frame(std::string_view bytes);
void Profile(std::string_view bytes);
void Record(std::string_view bytes);
void Shim(std::string_view bytes);
void Text(std::string_view bytes);

inline void Require(bool property) {
  if (!property) std::abort();
}

// For parsers that take a path or a descriptor.
struct MemoryFile {
  explicit MemoryFile(std::string_view bytes) {
    Require(pwrite(fd.get(), bytes.data(), bytes.size(), 0) == std::ssize(bytes));
  }

  UniqueFd fd{memfd_create("fuzz", 0)};
  std::string path = "/proc/self/fd/" + std::to_string(fd.get());
};

// "type;key=value;key=value", which a fuzzer finds far sooner than the wire's lengths.
inline ipc::Message AsMessage(std::string_view text) {
  ipc::Message message{std::string(text.substr(0, text.find(';')))};
  for (size_t at = text.find(';'); at != std::string_view::npos; at = text.find(';', at + 1)) {
    const std::string_view field = text.substr(at + 1, text.find(';', at + 1) - at - 1);
    message.Add(field.substr(0, field.find('=')), field.substr(field.find('=') + 1));
  }
  return message;
}

}  // namespace npud::fuzz
