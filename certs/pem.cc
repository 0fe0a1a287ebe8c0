#include "certs/pem.h"

#include <fcntl.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <sys/stat.h>

#include <cstring>

#include "common/base/text.h"
#include "common/base/text_file.h"
#include "common/base/unique_fd.h"

namespace npud::certs {
namespace {

constexpr size_t kMaxPemBytes = 16 << 20;

absl::StatusOr<std::string> ReadPemText(const std::string& path) {
  if (access(path.c_str(), R_OK) != 0) {
    const bool denied = errno == EACCES;
    return Unusable(
        "cannot read " + path + ": " + std::strerror(errno) +
        (denied ? "; let this user read it"
                : "; specify a certificate folder, such as one that 'npuctl certs init' creates"));
  }
  auto text = ReadUncheckedText(path, kMaxPemBytes);
  if (!text.ok()) return Unusable(text.error());
  return PlainSpaces(*text);
}

Owned<BIO> MemoryBio(const std::string& text) {
  return Owned<BIO>(BIO_new_mem_buf(text.data(), static_cast<int>(text.size())));
}

int NoPassword(char*, int, int, void*) { return -1; }

template <typename T>
absl::StatusOr<std::vector<Owned<T>>> ReadAll(const std::string& path, const char* what,
                                              T* (*read)(BIO*, T**, pem_password_cb*, void*)) {
  const auto text = ReadPemText(path);
  if (!text.ok()) return text.status();
  const Owned<BIO> input = MemoryBio(*text);
  std::vector<Owned<T>> items;
  ERR_clear_error();
  while (T* item = read(input.get(), nullptr, NoPassword, nullptr)) items.emplace_back(item);
  const bool at_end = ERR_GET_REASON(ERR_peek_last_error()) == PEM_R_NO_START_LINE;
  const std::string cause = TakeOpenSslError();
  if (at_end && !items.empty()) return items;
  return Unusable(path + " is not a usable PEM " + what + ": " +
                  (at_end ? "the file contains none; convert DER or PKCS#12 with openssl"
                          : cause + "; copy it again"));
}

}  // namespace

absl::StatusOr<std::string> KeyPassword::For(const std::string& key_path) {
  if (!file_.empty()) {
    const auto text = ReadUncheckedText(file_, PEM_BUFSIZE);
    if (!text.ok()) return Unusable("--key-password-file: " + text.error());
    return text->substr(0, text->find('\n'));
  }
  if (!typed_ && may_prompt_ && UniqueFd(open("/dev/tty", O_RDWR | O_CLOEXEC))) {
    char line[PEM_BUFSIZE] = {};
    const std::string prompt = "Password for " + key_path + ": ";
    if (EVP_read_pw_string(line, sizeof line - 1, prompt.c_str(), 0) == 0) typed_ = line;
  }
  if (typed_) return *typed_;
  return Unusable(key_path + " is encrypted; give --key-password-file FILE, or run in a terminal");
}

bool IsAbsent(const std::string& path) {
  struct stat entry {};
  return lstat(path.c_str(), &entry) != 0 && errno == ENOENT;
}

absl::StatusOr<Chain> ReadCertificates(const std::string& path) {
  return ReadAll(path, "certificate", PEM_read_bio_X509_AUX);
}

absl::StatusOr<std::vector<Owned<X509_CRL>>> ReadRevocationLists(const std::string& path) {
  return ReadAll(path, "revocation list", PEM_read_bio_X509_CRL);
}

absl::StatusOr<Owned<EVP_PKEY>> ReadKey(const std::string& path, KeyPassword& password) {
  const auto text = ReadPemText(path);
  if (!text.ok()) return text.status();
  const bool encrypted = text->find("ENCRYPTED") != std::string::npos;
  auto secret = encrypted ? password.For(path) : "";
  if (!secret.ok()) return secret.status();
  Owned<EVP_PKEY> key(
      PEM_read_bio_PrivateKey(MemoryBio(*text).get(), nullptr, nullptr, secret->data()));
  ERR_clear_error();
  if (key) return key;
  return Unusable(encrypted
                      ? "the password does not decrypt " + path + "; check the password"
                      : path + " is not a usable PEM key; convert DER or PKCS#12 with openssl");
}

std::string AsPem(X509* certificate) {
  return BioText([&](BIO* text) { PEM_write_bio_X509(text, certificate); });
}

std::string AsPem(X509_CRL* list) {
  return BioText([&](BIO* text) { PEM_write_bio_X509_CRL(text, list); });
}

std::string AsPem(EVP_PKEY* key) {
  return BioText([&](BIO* text) {
    PEM_write_bio_PKCS8PrivateKey(text, key, nullptr, nullptr, 0, nullptr, nullptr);
  });
}

}  // namespace npud::certs
