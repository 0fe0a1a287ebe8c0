// Ownership and error text for OpenSSL's objects.
#pragma once

#include <openssl/ssl.h>
#include <openssl/x509.h>

#include <memory>
#include <string>

namespace npud::certs {

struct OpenSslDeleter {
  void operator()(BIO* bio) const { BIO_free(bio); }
  void operator()(EVP_PKEY* key) const { EVP_PKEY_free(key); }
  void operator()(SSL* ssl) const { SSL_free(ssl); }
  void operator()(SSL_CTX* context) const { SSL_CTX_free(context); }
  void operator()(X509* certificate) const { X509_free(certificate); }
  void operator()(X509_CRL* crl) const { X509_CRL_free(crl); }
  void operator()(X509_EXTENSION* extension) const { X509_EXTENSION_free(extension); }
};

template <typename T>
using Owned = std::unique_ptr<T, OpenSslDeleter>;

// The reason for this thread's oldest OpenSSL error. Clears the errors.
std::string TakeOpenSslError();

// What was written to a memory BIO.
std::string BioText(BIO* bio);

std::string SubjectOf(const X509* certificate);

// The DNS names and addresses that a certificate is valid for, as "a, b".
std::string HostNamesOf(const X509* certificate);

bool IsIpAddress(const std::string& host);

}  // namespace npud::certs
