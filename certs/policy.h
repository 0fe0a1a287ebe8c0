// What a certificate must be like, whoever issued it.
#pragma once

#include <string>

#include "certs/openssl.h"

namespace npud::certs {

// OpenSSL's level 2: keys and signatures of 112 bits of strength, or more.
inline constexpr int kSecurityLevel = 2;

// "RSA-3072" or "P-256".
std::string DescribeKey(const X509* certificate);

// Each continues a sentence about the certificate, with the remedy; or is "".
std::string WhyWeak(X509* certificate);
std::string WhyOutOfDate(const X509* certificate);

}  // namespace npud::certs
