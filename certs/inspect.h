// Describes certificates, and says what is wrong with them.
#pragma once

#include "certs/pem.h"

namespace npud::certs {

struct Description {
  std::string path;
  std::string role;  // "ca", "server", "client", or "any" if its purposes are not limited.
  std::string subject;
  std::string issuer;
  std::string serial;
  std::vector<std::string> hosts;
  std::string key;
  int64_t expires_unix_s = 0;
  std::string state;    // valid, unchecked, revoked, expired, weak, untrusted or unreadable.
  absl::Status status;  // What is wrong, with the remedy.
  bool in_use = true;   // False for the copies in issued/.
};

// `path` is a certificate or a folder. They are checked against the ca.crt and ca.crl in `ca_dir`,
// else beside them; with none, they are "unchecked".
// A key beside a certificate must be its own, where that can be told without a password.
std::vector<Description> Inspect(const std::string& path, const std::string& ca_dir = "");

}  // namespace npud::certs
