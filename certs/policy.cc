#include "certs/policy.h"

#include <openssl/ec.h>
#include <openssl/x509v3.h>

namespace npud::certs {
namespace {

constexpr int kLeastStrengthBits = 112;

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

std::string WhyWeak(X509* certificate) {
  if (EVP_PKEY_get_security_bits(X509_get0_pubkey(certificate)) < kLeastStrengthBits) {
    return "has a weak key, " + DescribeKey(certificate) +
           "; issue it again with P-256, or RSA of 2048 bits or more";
  }
  // Nothing rests on a root's signature of itself.
  if ((X509_get_extension_flags(certificate) & EXFLAG_SS) != 0) return "";
  int strength = 0;
  X509_get_signature_info(certificate, nullptr, nullptr, &strength, nullptr);
  if (strength >= kLeastStrengthBits) return "";
  return std::string("has a weak signature, ") + OBJ_nid2ln(X509_get_signature_nid(certificate)) +
         "; issue it again with SHA-256";
}

std::string WhyOutOfDate(const X509* certificate) {
  if (X509_cmp_current_time(X509_get0_notAfter(certificate)) < 0) {
    return "expired on " + TimeText(X509_get0_notAfter(certificate)) + "; issue a new certificate";
  }
  if (X509_cmp_current_time(X509_get0_notBefore(certificate)) > 0) {
    return "is not valid until " + TimeText(X509_get0_notBefore(certificate)) +
           "; check this host's clock";
  }
  return "";
}

}  // namespace npud::certs
