// Loads a certificate folder for mutual TLS, and explains a failed handshake in terms of its files.
#pragma once

#include <absl/status/statusor.h>

#include <map>
#include <string>

#include "certs/trust.h"

namespace npud::certs {

// Whether `dir` is the word that asks for a port without TLS.
bool IsNoCerts(const std::string& dir);

// Whether a server's session, which may be null, is with another daemon. Its certificate need not
// be a client's, so it must not get a client's rights.
bool IsPeer(const SSL* session);

// The certificates that the other end of a session has proved.
Chain ProvedChain(const SSL* session);
// Why a server's session failed, naming the certificate. `reason` is OpenSSL's.
std::string ExplainRefusal(const SSL* session, const std::string& reason);

class TlsContext {
 public:
  // A peer is a daemon that calls another, with its own server.crt.
  enum class Role { kServer, kClient, kPeer };

  // Reads ca.crt, ca.crl if it is there, and the role's .crt and .key. An error names the file.
  static absl::StatusOr<TlsContext> Load(const std::string& dir, Role role, KeyPassword& password);

  // A server's session requires a client certificate. A client's requires one valid for `host`.
  // The context must outlive the handshake.
  Owned<SSL> NewSession(const std::string& host = "") const;

  // Why a client's session with `host` failed, with the remedy. `reason` is OpenSSL's.
  std::string ExplainFailure(const SSL* session, const std::string& host,
                             const std::string& reason) const;

  const TrustStore& trust() const { return *trust_; }

  // When the certificate, its CA and ca.crl expire, in seconds since the epoch, by file name.
  std::map<std::string, int64_t> Expiries() const;

 private:
  TlsContext(std::string dir, TrustStore trust)
      : dir_(std::move(dir)), trust_(std::make_unique<TrustStore>(std::move(trust))) {}

  std::string dir_;
  std::string certificate_path_;
  std::unique_ptr<TrustStore> trust_;  // context_ points to it.
  Owned<SSL_CTX> context_;
};

}  // namespace npud::certs
