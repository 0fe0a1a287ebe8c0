// Whom a certificate folder trusts: the CAs of ca.crt, less what ca.crl revokes.
#pragma once

#include <map>

#include "certs/pem.h"

namespace npud::certs {

// Thread-safe.
class TrustStore {
 public:
  // A list in ca.crl must be in date, and signed by a CA of ca.crt or of `own_chain`.
  static absl::StatusOr<TrustStore> Load(const std::string& dir, const Chain& own_chain = {});

  X509_STORE* store() const { return store_.get(); }

  // Like X509_verify_cert, and also checks every certificate of the chain against the lists.
  bool Verify(X509_STORE_CTX* check) const;
  // X509_V_OK or another of OpenSSL's verdicts, for any purpose.
  int Verify(const Chain& chain) const;

  // When ca.crt and ca.crl first need renewing, in seconds since the epoch, by file name.
  const std::map<std::string, int64_t>& Expiries() const { return expiries_; }

 private:
  int Revocation(X509* certificate) const;

  Chain authorities_;
  std::map<std::string, int64_t> expiries_;  // Without CAs that were unusable when loaded.
  std::vector<Owned<X509_CRL>> lists_;
  Owned<X509_STORE> store_;
};

bool IsSignedBy(X509_CRL* list, const X509* authority);

}  // namespace npud::certs
