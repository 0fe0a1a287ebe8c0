#include "certs/signing.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <openssl/rand.h>
#include <openssl/x509v3.h>

#include <algorithm>

#include "common/base/text.h"

namespace npud::certs {
namespace {

// Hosts whose clocks run behind must accept what was made just now.
constexpr int kBackdateSeconds = 24 * 3600;
constexpr size_t kMaxNameBytes = 64;

using Extensions = std::vector<std::pair<int, std::string>>;

EVP_PKEY* NewKey(KeyType type) {
  return type == KeyType::kP256 ? EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256")
                                : EVP_PKEY_Q_keygen(nullptr, nullptr, "RSA", size_t{3072});
}

uint64_t RandomSerial() {
  uint64_t serial = 0;
  RAND_bytes(reinterpret_cast<unsigned char*>(&serial), sizeof serial);
  return serial >> 1 | 1;
}

// Edwards keys take no separate digest.
const EVP_MD* DigestFor(const EVP_PKEY* key) {
  return EVP_PKEY_is_a(key, "ED25519") || EVP_PKEY_is_a(key, "ED448") ? nullptr : EVP_sha256();
}

// Self-signed if `issuer` is null.
absl::StatusOr<Identity> Sign(const std::string& name, Extensions extensions, KeyType key_type,
                              int days, const Identity* issuer) {
  Identity made{.key = Owned<EVP_PKEY>(NewKey(key_type))};
  X509* certificate = made.chain.emplace_back(X509_new()).get();
  if (issuer == nullptr) issuer = &made;
  bool ok = made.key && X509_set_version(certificate, X509_VERSION_3) &&
            ASN1_INTEGER_set_uint64(X509_get_serialNumber(certificate), RandomSerial()) &&
            X509_gmtime_adj(X509_getm_notBefore(certificate), -kBackdateSeconds) &&
            X509_time_adj_ex(X509_getm_notAfter(certificate), days, 0, nullptr) &&
            X509_NAME_add_entry_by_txt(X509_get_subject_name(certificate), "CN", MBSTRING_UTF8,
                                       reinterpret_cast<const uint8_t*>(name.c_str()), -1, -1, 0) &&
            X509_set_issuer_name(certificate, X509_get_subject_name(issuer->certificate())) &&
            X509_set_pubkey(certificate, made.key.get());
  if (const ASN1_TIME* last = X509_get0_notAfter(issuer->certificate());
      ok && ASN1_TIME_compare(last, X509_get0_notAfter(certificate)) < 0) {
    X509_set1_notAfter(certificate, last);
  }
  X509V3_CTX context{};
  X509V3_set_ctx(&context, issuer->certificate(), certificate, nullptr, nullptr, 0);
  extensions.emplace_back(NID_subject_key_identifier, "hash");
  extensions.emplace_back(NID_authority_key_identifier,
                          issuer == &made ? "keyid:always" : "keyid,issuer");
  for (const auto& [id, value] : extensions) {
    const Owned<X509_EXTENSION> extension(
        X509V3_EXT_conf_nid(nullptr, &context, id, value.c_str()));
    ok = ok && extension && X509_add_ext(certificate, extension.get(), -1);
  }
  if (ok && X509_sign(certificate, issuer->key.get(), DigestFor(issuer->key.get())) > 0)
    return made;
  return absl::InternalError("cannot make a certificate: " + TakeOpenSslError());
}

absl::StatusOr<std::string> AlternativeNames(const std::vector<std::string>& hosts) {
  const auto is_allowed = [](char c) {
    return absl::ascii_isalnum(c) || c == '-' || c == '.' || c == '_' || c == '*';
  };
  std::vector<std::string> names;
  for (const std::string& host : hosts) {
    if (!IsIpAddress(host) && (host.empty() || !std::ranges::all_of(host, is_allowed))) {
      return absl::InvalidArgumentError("--hosts: " + IsNot(host, "a host name or address").text);
    }
    names.push_back((IsIpAddress(host) ? "IP:" : "DNS:") + host);
  }
  return Join(names, ",");
}

bool AddEntry(X509_CRL* list, const X509* certificate) {
  X509_REVOKED* entry = X509_REVOKED_new();
  const Owned<ASN1_STRING> now(X509_gmtime_adj(nullptr, 0));
  const Owned<ASN1_STRING> serial(ASN1_INTEGER_dup(X509_get0_serialNumber(certificate)));
  return X509_CRL_add0_revoked(list, entry) && X509_REVOKED_set_serialNumber(entry, serial.get()) &&
         X509_REVOKED_set_revocationDate(entry, now.get());
}

bool SetListNumber(X509_CRL* list, const X509_CRL* earlier) {
  uint64_t count = 0;
  if (earlier != nullptr) {
    const Owned<ASN1_STRING> last(static_cast<ASN1_INTEGER*>(
        X509_CRL_get_ext_d2i(earlier, NID_crl_number, nullptr, nullptr)));
    if (last) ASN1_INTEGER_get_uint64(&count, last.get());
  }
  const Owned<ASN1_STRING> number(ASN1_INTEGER_new());
  return ASN1_INTEGER_set_uint64(number.get(), count + 1) &&
         X509_CRL_add1_ext_i2d(list, NID_crl_number, number.get(), 0, 0);
}

}  // namespace

absl::StatusOr<Identity> MakeRoot(KeyType key_type, int days) {
  // A name of its own lets peers tell "another CA" from "a bad signature".
  return Sign(absl::StrCat("npud CA ", absl::Hex(RandomSerial())),
              {{NID_basic_constraints, "critical,CA:TRUE"},
               {NID_key_usage, "critical,keyCertSign,cRLSign"}},
              key_type, days, nullptr);
}

absl::StatusOr<Identity> MakeLeaf(const Request& request, const Identity& issuer) {
  const bool for_host = !request.hosts.empty();
  if (!for_host && (request.user.empty() || request.user.size() > kMaxNameBytes ||
                    Printable(request.user) != request.user)) {
    return absl::InvalidArgumentError(
        absl::StrCat("--user takes a name of 1 to ", kMaxNameBytes, " bytes, on one line"));
  }
  const auto names = for_host ? AlternativeNames(request.hosts) : "DNS:npuctl";
  if (!names.ok()) return names.status();
  const KeyType type = request.key_type.value_or(
      EVP_PKEY_is_a(issuer.key.get(), "RSA") ? KeyType::kRsa3072 : KeyType::kP256);
  const std::string host = request.hosts.size() == 1 ? "npud on " + request.hosts[0] : "npud";
  return Sign(
      for_host ? host.substr(0, kMaxNameBytes) : request.user,
      {{NID_basic_constraints, "critical,CA:FALSE"},
       {NID_key_usage, type == KeyType::kP256 ? "critical,digitalSignature"
                                              : "critical,digitalSignature,keyEncipherment"},
       {NID_ext_key_usage, for_host ? "serverAuth" : "clientAuth"},
       {NID_subject_alt_name, *names}},
      type, request.days, &issuer);
}

absl::StatusOr<Owned<X509_CRL>> MakeRevocationList(X509_CRL* earlier, const X509* certificate,
                                                   const Identity& issuer) {
  Owned<X509_CRL> list(X509_CRL_new());
  const Owned<ASN1_STRING> since(X509_gmtime_adj(nullptr, -kBackdateSeconds));
  X509V3_CTX context{};
  X509V3_set_ctx(&context, issuer.certificate(), nullptr, nullptr, list.get(), 0);
  const Owned<X509_EXTENSION> signer(
      X509V3_EXT_conf_nid(nullptr, &context, NID_authority_key_identifier, "keyid,issuer"));
  bool ok = X509_CRL_set_version(list.get(), X509_CRL_VERSION_2) &&
            X509_CRL_set_issuer_name(list.get(), X509_get_subject_name(issuer.certificate())) &&
            X509_CRL_set1_lastUpdate(list.get(), since.get()) &&
            X509_CRL_set1_nextUpdate(list.get(), X509_get0_notAfter(issuer.certificate())) &&
            signer && X509_CRL_add_ext(list.get(), signer.get(), -1) &&
            SetListNumber(list.get(), earlier) && AddEntry(list.get(), certificate);
  const auto* entries = earlier != nullptr ? X509_CRL_get_REVOKED(earlier) : nullptr;
  for (int i = 0; i < sk_X509_REVOKED_num(entries); ++i) {
    ok = ok &&
         X509_CRL_add0_revoked(list.get(), X509_REVOKED_dup(sk_X509_REVOKED_value(entries, i)));
  }
  if (ok && X509_CRL_sort(list.get()) &&
      X509_CRL_sign(list.get(), issuer.key.get(), DigestFor(issuer.key.get())) > 0) {
    return list;
  }
  return absl::InternalError("cannot make the revocation list: " + TakeOpenSslError());
}

}  // namespace npud::certs
