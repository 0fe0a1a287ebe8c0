#include "certs/trust.h"

#include <openssl/err.h>

#include <algorithm>

#include "certs/policy.h"

namespace npud::certs {
namespace {

bool IsPast(const ASN1_TIME* time) { return time != nullptr && X509_cmp_current_time(time) < 0; }

bool IsSignedByAny(X509_CRL* list, const Chain& authorities) {
  return std::ranges::any_of(authorities,
                             [&](const Owned<X509>& each) { return IsSignedBy(list, each.get()); });
}

}  // namespace

bool IsSignedBy(X509_CRL* list, const X509* authority) {
  const bool is_signed =
      X509_NAME_cmp(X509_CRL_get_issuer(list), X509_get_subject_name(authority)) == 0 &&
      X509_CRL_verify(list, X509_get0_pubkey(authority)) == 1;
  ERR_clear_error();
  return is_signed;
}

absl::StatusOr<TrustStore> TrustStore::Load(const std::string& dir, const Chain& own_chain) {
  const std::string path = dir + "/ca.crt";
  auto authorities = ReadCertificates(path);
  if (!authorities.ok()) return authorities.status();
  TrustStore trust;
  trust.authorities_ = *std::move(authorities);
  trust.store_.reset(X509_STORE_new());
  X509_VERIFY_PARAM_set_auth_level(X509_STORE_get0_param(trust.store()), kSecurityLevel);
  const auto note_expiry = [&](const char* file, const ASN1_TIME* time) {
    int64_t& soonest = trust.expiries_.try_emplace(file, INT64_MAX).first->second;
    soonest = std::min(soonest, UnixSeconds(time));
  };
  // A site's bundle may hold a weak or expired CA that nothing uses.
  absl::Status fitness;
  bool has_root = false;
  for (const Owned<X509>& authority : trust.authorities_) {
    X509_STORE_add_cert(trust.store(), authority.get());
    fitness = CheckAuthority(authority.get(), path);
    if (fitness.ok()) note_expiry("ca.crt", X509_get0_notAfter(authority.get()));
    has_root |= X509_self_signed(authority.get(), 0) == 1;
  }
  if (trust.expiries_.empty()) return fitness;
  if (!has_root) X509_STORE_set_flags(trust.store(), X509_V_FLAG_PARTIAL_CHAIN);

  const std::string list_path = dir + "/ca.crl";
  if (IsAbsent(list_path)) return trust;
  auto lists = ReadRevocationLists(list_path);
  if (!lists.ok()) return lists.status();
  for (const Owned<X509_CRL>& list : *lists) {
    if (!IsSignedByAny(list.get(), trust.authorities_) && !IsSignedByAny(list.get(), own_chain)) {
      return Unusable(list_path + " was not signed by a CA in " + path +
                      "; copy both from the same folder, or add its signer to ca.crt");
    }
    const ASN1_TIME* due = X509_CRL_get0_nextUpdate(list.get());
    if (IsPast(due))
      return Unusable(list_path + " expired on " + TimeText(due) + "; get a new one from its CA");
    if (due != nullptr) note_expiry("ca.crl", due);
  }
  trust.lists_ = *std::move(lists);
  return trust;
}

bool TrustStore::Verify(X509_STORE_CTX* check) const {
  if (X509_verify_cert(check) != 1) return false;
  const auto* chain = X509_STORE_CTX_get0_chain(check);
  for (int depth = 0; depth < sk_X509_num(chain); ++depth) {
    X509* certificate = sk_X509_value(chain, depth);
    if (const int verdict = Revocation(certificate); verdict != X509_V_OK) {
      X509_STORE_CTX_set_current_cert(check, certificate);
      X509_STORE_CTX_set_error(check, verdict);
      return false;
    }
  }
  return true;
}

int TrustStore::Verify(const Chain& chain) const {
  const std::shared_ptr<STACK_OF(X509)> offered(sk_X509_new_null(),
                                                [](auto* stack) { sk_X509_free(stack); });
  for (const Owned<X509>& certificate : chain) sk_X509_push(offered.get(), certificate.get());
  const Owned<X509_STORE_CTX> check(X509_STORE_CTX_new());
  X509_STORE_CTX_init(check.get(), store(), chain.front().get(), offered.get());
  if (Verify(check.get())) return X509_V_OK;
  ERR_clear_error();
  const int verdict = X509_STORE_CTX_get_error(check.get());
  return verdict != X509_V_OK ? verdict : X509_V_ERR_UNSPECIFIED;
}

int TrustStore::Revocation(X509* certificate) const {
  for (const Owned<X509_CRL>& list : lists_) {
    if (X509_NAME_cmp(X509_CRL_get_issuer(list.get()), X509_get_issuer_name(certificate)) != 0) {
      continue;
    }
    if (X509_CRL_get0_by_cert(list.get(), nullptr, certificate) == 1)
      return X509_V_ERR_CERT_REVOKED;
    if (IsPast(X509_CRL_get0_nextUpdate(list.get()))) return X509_V_ERR_CRL_HAS_EXPIRED;
  }
  return X509_V_OK;
}

}  // namespace npud::certs
