// Makes a certificate folder that npud, npuctl, dyno and dynolog all accept.
#pragma once

#include <absl/status/status.h>

#include <string>
#include <vector>

namespace npud::certs {

enum class KeyType { kP256, kRsa3072 };

struct InitOptions {
  std::string dir;
  std::vector<std::string> hosts;  // The names and addresses that server.crt is valid for.
  KeyType key_type = KeyType::kP256;
  int days = 0;
};

// Writes a .crt and a .key for each of ca, server and client. Never replaces a file, and leaves
// none behind on failure.
absl::Status InitCertificates(const InitOptions& options);

}  // namespace npud::certs
