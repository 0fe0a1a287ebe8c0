// A site's own CA. It makes folders that npud, npuctl, dyno and dynolog all accept.
#pragma once

#include <optional>

#include "certs/pem.h"

namespace npud::certs {

enum class KeyType { kP256, kRsa3072 };

struct Request {
  // Either the names and addresses of a server.crt, or the holder of a client.crt.
  std::vector<std::string> hosts;
  std::string user;
  std::optional<KeyType> key_type;  // By default P-256, or RSA if the CA's own key is.
  int days = 0;
};

// No call replaces a certificate or a key, and none leaves a file behind on failure.
class Authority {
 public:
  // Writes a .crt and a .key for each of ca, server and client.
  static absl::Status Init(const std::string& dir, const Request& server, int ca_days);

  // Reads ca.crt and ca.key.
  static absl::StatusOr<Authority> Open(const std::string& dir, KeyPassword& password);

  // Writes all that the host or user needs to `out`, and a copy of the certificate to issued/ in
  // the CA's folder, by which it can be revoked. It ends with the CA at the latest.
  absl::StatusOr<Owned<X509>> Issue(const Request& request, const std::string& out) const;

  // Adds it to ca.crl, which is replaced in one step. Returns false if it was there already.
  absl::StatusOr<bool> Revoke(X509* certificate, const std::string& path) const;

 private:
  Authority(std::string dir, Identity identity)
      : dir_(std::move(dir)), identity_(std::move(identity)) {}

  std::string dir_;
  Identity identity_;
};

}  // namespace npud::certs
