// Loads a certificate folder for mutual TLS, and explains a failed handshake in terms of its files.
#pragma once

#include <absl/status/statusor.h>

#include <map>
#include <string>

#include "certs/openssl.h"

namespace npud::certs {

// Whether `dir` is the word that asks for a port without TLS.
bool IsNoCerts(const std::string& dir);

// Whether a server's session, which may be null, is with another daemon. Its certificate need not
// be a client's, so it must not get a client's rights.
bool IsPeer(const SSL* session);

class TlsContext {
 public:
  // A peer is a daemon that calls another, with its own server.crt.
  enum class Role { kServer, kClient, kPeer };

  // Reads ca.crt, ca.crl if it is there, and the role's .crt and .key. An error names the file.
  static absl::StatusOr<TlsContext> Load(const std::string& dir, Role role);

  // A server's session requires a client certificate. A client's requires one valid for `host`.
  Owned<SSL> NewSession(const std::string& host = "") const;

  // Why a client's session with `host` failed, with the remedy. `reason` is OpenSSL's.
  std::string ExplainFailure(const SSL* session, const std::string& host,
                             const std::string& reason) const;

  // When the certificate and its CA expire, in seconds since the epoch, by file name.
  std::map<std::string, int64_t> Expiries() const;

 private:
  TlsContext(std::string dir, Owned<SSL_CTX> context)
      : dir_(std::move(dir)), context_(std::move(context)) {}

  std::string dir_;
  Owned<SSL_CTX> context_;
};

}  // namespace npud::certs
