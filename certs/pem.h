// Reads PEM files, however an editor saved them. Every error names the file and the remedy.
#pragma once

#include <absl/status/statusor.h>

#include <optional>
#include <string>
#include <vector>

#include "certs/openssl.h"

namespace npud::certs {

// Where the password of an encrypted key comes from: a file's first line, or else the terminal.
class KeyPassword {
 public:
  explicit KeyPassword(std::string file = "") : file_(std::move(file)) {}

  // The file is read at every call. What was typed is remembered.
  absl::StatusOr<std::string> For(const std::string& key_path);
  void NeverPrompt() { may_prompt_ = false; }

 private:
  std::string file_;
  bool may_prompt_ = true;
  std::optional<std::string> typed_;
};

using Chain = std::vector<Owned<X509>>;

// False for a file that cannot be reached, as through a broken link: reading it then says why.
bool IsAbsent(const std::string& path);

// Each gives at least one.
absl::StatusOr<Chain> ReadCertificates(const std::string& path);
absl::StatusOr<std::vector<Owned<X509_CRL>>> ReadRevocationLists(const std::string& path);

// A certificate, the CAs that follow it in its file, and its key.
struct Identity {
  Chain chain;
  Owned<EVP_PKEY> key;

  X509* certificate() const { return chain.front().get(); }
};

// The key may be RSA or EC, in PKCS#1, SEC 1 or PKCS#8, plain or encrypted.
absl::StatusOr<Owned<EVP_PKEY>> ReadKey(const std::string& path, KeyPassword& password);

std::string AsPem(X509* certificate);
std::string AsPem(X509_CRL* list);
// PKCS#8, the one form that dyno reads.
std::string AsPem(EVP_PKEY* key);

}  // namespace npud::certs
