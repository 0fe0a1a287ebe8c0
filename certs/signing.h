// Makes certificates and revocation lists, in memory.
#pragma once

#include "certs/authority.h"

namespace npud::certs {

absl::StatusOr<Identity> MakeRoot(KeyType key_type, int days);
// INVALID_ARGUMENT for a name that a certificate cannot hold.
absl::StatusOr<Identity> MakeLeaf(const Request& request, const Identity& issuer);

// What `earlier`, which may be null, revokes, and `certificate`. It lasts as long as the CA, since
// a list that is out of date shuts every caller out.
absl::StatusOr<Owned<X509_CRL>> MakeRevocationList(X509_CRL* earlier, const X509* certificate,
                                                   const Identity& issuer);

}  // namespace npud::certs
