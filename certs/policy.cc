#include "certs/policy.h"

#include <openssl/ec.h>
#include <openssl/x509v3.h>

namespace npud::certs {
namespace {

constexpr int kMinStrengthBits = 112;

}  // namespace

std::string DescribeKey(const X509* certificate) {
  const EVP_PKEY* key = X509_get0_pubkey(certificate);
  if (key == nullptr) return "unknown";
  if (char curve[64]; EVP_PKEY_get_group_name(key, curve, sizeof curve, nullptr) == 1) {
    const char* nist = EC_curve_nid2nist(OBJ_sn2nid(curve));
    return nist != nullptr ? nist : curve;
  }
  const char* type = EVP_PKEY_get0_type_name(key);
  return (type != nullptr ? type : "unknown") + ("-" + std::to_string(EVP_PKEY_get_bits(key)));
}

absl::Status CheckStrength(X509* certificate, const std::string& name) {
  if (EVP_PKEY_get_security_bits(X509_get0_pubkey(certificate)) < kMinStrengthBits) {
    return Unusable(name + " has a weak key, " + DescribeKey(certificate) +
                    "; issue it again with P-256, or RSA of 2048 bits or more");
  }
  // Nothing rests on a root's signature of itself.
  if ((X509_get_extension_flags(certificate) & EXFLAG_SS) != 0) return absl::OkStatus();
  int strength = 0;
  X509_get_signature_info(certificate, nullptr, nullptr, &strength, nullptr);
  if (strength >= kMinStrengthBits) return absl::OkStatus();
  const char* algorithm = OBJ_nid2ln(X509_get_signature_nid(certificate));
  return Unusable(name + " has a weak signature, " + algorithm + "; issue it again with SHA-256");
}

absl::Status CheckValidity(const X509* certificate, const std::string& name) {
  if (const ASN1_TIME* end = X509_get0_notAfter(certificate); X509_cmp_current_time(end) < 0)
    return Unusable(name + " expired on " + TimeText(end) + "; issue a new certificate");
  if (const ASN1_TIME* start = X509_get0_notBefore(certificate); X509_cmp_current_time(start) > 0)
    return Unusable(name + " is not valid until " + TimeText(start) + "; check this host's clock");
  return absl::OkStatus();
}

absl::Status CheckAuthority(X509* certificate, const std::string& name) {
  const absl::Status strength = CheckStrength(certificate, name);
  return strength.ok() ? CheckValidity(certificate, name) : strength;
}

}  // namespace npud::certs
