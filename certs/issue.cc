#include "certs/issue.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <openssl/pem.h>
#include <openssl/rand.h>
#include <openssl/x509v3.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <filesystem>

#include "certs/openssl.h"

namespace npud::certs {
namespace {

// Hosts whose clocks run behind must accept a certificate that was made just now.
constexpr int kBackdateSeconds = 24 * 3600;

using Extensions = std::vector<std::pair<int, std::string>>;

struct Identity {
  Owned<EVP_PKEY> key;
  Owned<X509> certificate;
};

struct File {
  std::string path;
  std::string text;
  mode_t mode;
};

EVP_PKEY* NewKey(KeyType type) {
  return type == KeyType::kP256 ? EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256")
                                : EVP_PKEY_Q_keygen(nullptr, nullptr, "RSA", size_t{3072});
}

uint64_t RandomSerial() {
  uint64_t serial = 0;
  RAND_bytes(reinterpret_cast<unsigned char*>(&serial), sizeof serial);
  return serial >> 1 | 1;
}

// Self-signed if `issuer` is null. The certificate is null on failure.
Identity Issue(const std::string& name, Extensions extensions, const InitOptions& options,
               const Identity* issuer) {
  Identity made{Owned<EVP_PKEY>(NewKey(options.key_type)), Owned<X509>(X509_new())};
  X509* certificate = made.certificate.get();
  if (issuer == nullptr) issuer = &made;
  bool ok = made.key && X509_set_version(certificate, X509_VERSION_3) &&
            ASN1_INTEGER_set_uint64(X509_get_serialNumber(certificate), RandomSerial()) &&
            X509_gmtime_adj(X509_getm_notBefore(certificate), -kBackdateSeconds) &&
            X509_time_adj_ex(X509_getm_notAfter(certificate), options.days, 0, nullptr) &&
            X509_NAME_add_entry_by_txt(X509_get_subject_name(certificate), "CN", MBSTRING_UTF8,
                                       reinterpret_cast<const uint8_t*>(name.c_str()), -1, -1, 0) &&
            X509_set_issuer_name(certificate, X509_get_subject_name(issuer->certificate.get())) &&
            X509_set_pubkey(certificate, made.key.get());
  X509V3_CTX context{};
  X509V3_set_ctx(&context, issuer->certificate.get(), certificate, nullptr, nullptr, 0);
  extensions.emplace_back(NID_subject_key_identifier, "hash");
  extensions.emplace_back(NID_authority_key_identifier, "keyid:always");
  for (const auto& [id, value] : extensions) {
    const Owned<X509_EXTENSION> extension(
        X509V3_EXT_conf_nid(nullptr, &context, id, value.c_str()));
    ok = ok && extension && X509_add_ext(certificate, extension.get(), -1);
  }
  if (!ok || X509_sign(certificate, issuer->key.get(), EVP_sha256()) <= 0) made.certificate.reset();
  return made;
}

Extensions LeafExtensions(const char* purpose, const std::string& names, KeyType type) {
  return {{NID_basic_constraints, "critical,CA:FALSE"},
          {NID_key_usage, type == KeyType::kP256 ? "critical,digitalSignature"
                                                 : "critical,digitalSignature,keyEncipherment"},
          {NID_ext_key_usage, purpose},
          {NID_subject_alt_name, names}};
}

void AddFiles(const std::string& stem, const Identity& identity, std::vector<File>& files) {
  const Owned<BIO> certificate(BIO_new(BIO_s_mem()));
  const Owned<BIO> key(BIO_new(BIO_s_mem()));
  PEM_write_bio_X509(certificate.get(), identity.certificate.get());
  PEM_write_bio_PKCS8PrivateKey(key.get(), identity.key.get(), nullptr, nullptr, 0, nullptr,
                                nullptr);
  files.push_back({stem + ".crt", BioText(certificate.get()), 0640});
  files.push_back({stem + ".key", BioText(key.get()), 0600});
}

absl::Status WriteAllOrNone(const std::vector<File>& files) {
  std::vector<std::string> created;
  for (const File& file : files) {
    const int fd = open(file.path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, file.mode);
    if (fd >= 0) {
      created.push_back(file.path);
      const bool written = write(fd, file.text.data(), file.text.size()) == std::ssize(file.text);
      if (close(fd) == 0 && written) continue;
    }
    const int cause = errno;
    for (const std::string& path : created) unlink(path.c_str());
    if (cause == EEXIST) {
      return absl::AlreadyExistsError(
          file.path + " already exists; choose another --dir, or move the old certificates away");
    }
    return absl::InternalError("cannot write " + file.path + ": " + std::strerror(cause));
  }
  return absl::OkStatus();
}

bool IsHostName(const std::string& host) {
  return !host.empty() && std::all_of(host.begin(), host.end(), [](char c) {
    return absl::ascii_isalnum(c) || c == '-' || c == '.' || c == '_' || c == '*';
  });
}

}  // namespace

absl::Status InitCertificates(const InitOptions& options) {
  std::string names;
  for (const std::string& host : options.hosts) {
    if (!IsIpAddress(host) && !IsHostName(host)) {
      return absl::InvalidArgumentError("--hosts: '" + host + "' is not a host name or address");
    }
    absl::StrAppend(&names, names.empty() ? "" : ",", IsIpAddress(host) ? "IP:" : "DNS:", host);
  }
  // A name of its own lets peers tell "another CA" from "a bad signature".
  const Identity ca = Issue(absl::StrCat("npud CA ", absl::Hex(RandomSerial())),
                            {{NID_basic_constraints, "critical,CA:TRUE"},
                             {NID_key_usage, "critical,keyCertSign,cRLSign"}},
                            options, nullptr);
  if (!ca.certificate) return absl::InternalError("cannot make the CA: " + TakeOpenSslError());
  const Identity server =
      Issue("npud", LeafExtensions("serverAuth", names, options.key_type), options, &ca);
  const Identity client =
      Issue("npuctl", LeafExtensions("clientAuth", "DNS:npuctl", options.key_type), options, &ca);
  if (!server.certificate || !client.certificate) {
    return absl::InternalError("cannot make a certificate: " + TakeOpenSslError());
  }

  std::error_code error;
  if (std::filesystem::create_directories(options.dir, error)) {
    std::filesystem::permissions(options.dir, std::filesystem::perms::owner_all, error);
  }
  if (error) return absl::InternalError("cannot make " + options.dir + ": " + error.message());
  std::vector<File> files;
  AddFiles(options.dir + "/ca", ca, files);
  AddFiles(options.dir + "/server", server, files);
  AddFiles(options.dir + "/client", client, files);
  return WriteAllOrNone(files);
}

}  // namespace npud::certs
