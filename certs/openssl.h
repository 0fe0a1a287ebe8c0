// Ownership and text for OpenSSL's objects.
#pragma once

#include <absl/status/status.h>
#include <openssl/ssl.h>
#include <openssl/x509.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

namespace npud::certs {

struct OpenSslDeleter {
  void operator()(ASN1_STRING* value) const { ASN1_STRING_free(value); }
  void operator()(BIO* bio) const { BIO_free(bio); }
  void operator()(EVP_PKEY* key) const { EVP_PKEY_free(key); }
  void operator()(SSL* ssl) const { SSL_free(ssl); }
  void operator()(SSL_CTX* context) const { SSL_CTX_free(context); }
  void operator()(X509* certificate) const { X509_free(certificate); }
  void operator()(X509_CRL* crl) const { X509_CRL_free(crl); }
  void operator()(X509_EXTENSION* extension) const { X509_EXTENSION_free(extension); }
  void operator()(X509_STORE* store) const { X509_STORE_free(store); }
  void operator()(X509_STORE_CTX* check) const { X509_STORE_CTX_free(check); }
};

template <typename T>
using Owned = std::unique_ptr<T, OpenSslDeleter>;

// The error for a file that cannot be used.
inline absl::Status Unusable(const std::string& text) {
  return absl::FailedPreconditionError(text);
}

// The reason for this thread's oldest OpenSSL error. Clears the errors.
std::string TakeOpenSslError();

// What `write` writes to a memory BIO.
std::string BioText(const std::function<void(BIO*)>& write);

std::string NameText(const X509_NAME* name);
std::string SubjectOf(const X509* certificate);
// In hexadecimal, as openssl prints it.
std::string SerialOf(const X509* certificate);
std::string TimeText(const ASN1_TIME* time);
int64_t UnixSeconds(const ASN1_TIME* time);

// The DNS names and addresses that a certificate is valid for.
std::vector<std::string> HostNamesOf(const X509* certificate);

bool IsIpAddress(const std::string& host);

// The name that ALPN chose, or "". `session` may be null.
std::string_view ProtocolOf(const SSL* session);

}  // namespace npud::certs
