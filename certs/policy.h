// What a certificate must be like, whoever issued it.
#pragma once

#include <string>

#include "certs/openssl.h"

namespace npud::certs {

// OpenSSL's level 2: keys and signatures of 112 bits of strength, or more.
inline constexpr int kSecurityLevel = 2;

// "RSA-3072" or "P-256".
std::string DescribeKey(const X509* certificate);

// An error begins with `name`, and gives the remedy.
absl::Status CheckStrength(X509* certificate, const std::string& name);
absl::Status CheckValidity(const X509* certificate, const std::string& name);
// Both, for a CA.
absl::Status CheckAuthority(X509* certificate, const std::string& name);

}  // namespace npud::certs
