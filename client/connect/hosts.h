// Lists of hosts as people write them.
#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <vector>

namespace npud {

inline constexpr size_t kMaxHosts = 16384;

struct Endpoint {
  std::string host;
  int port = 0;

  std::string node;  // The scheduler's name for `host`, which its certificate may have instead.
  auto operator<=>(const Endpoint&) const = default;
};

// Takes "a,b", "node[01-16,20]", "host:port", "::1" and "[::1]:port", separated by commas or
// spaces. Keeps the order and drops repeats.
absl::StatusOr<std::vector<Endpoint>> ParseHosts(const std::string& text, int default_port);

// A host on each line, as "node", "node slots=8", "node:8" or "node:1778". After a colon, a number
// below 1024 counts slots, as in MPICH, and any other is a port.
absl::StatusOr<std::vector<Endpoint>> ReadHostFile(const std::string& path, int default_port);
absl::StatusOr<int> ParsePort(const std::string& text);

// Folds names that differ only in a final number: "node[01-03,07],other".
std::string FoldHosts(const std::vector<std::string>& names);

}  // namespace npud
