#include "certs/inspect.h"

#include <openssl/x509v3.h>

#include <filesystem>
#include <set>

#include "certs/policy.h"
#include "certs/trust.h"

namespace npud::certs {
namespace {

namespace fs = std::filesystem;

std::string RoleOf(X509* certificate) {
  if (X509_check_ca(certificate) != 0) return "ca";
  const uint32_t purposes =
      X509_get_extended_key_usage(certificate) & (XKU_SSL_SERVER | XKU_SSL_CLIENT);
  return purposes == XKU_SSL_SERVER ? "server" : purposes == XKU_SSL_CLIENT ? "client" : "any";
}

// The state, and what is wrong.
std::pair<std::string, absl::Status> Judge(const Chain& chain, const TrustStore* trust,
                                           const std::string& path) {
  X509* certificate = chain.front().get();
  if (auto status = CheckStrength(certificate, path); !status.ok()) return {"weak", status};
  if (auto status = CheckValidity(certificate, path); !status.ok()) return {"expired", status};
  const int verdict = trust != nullptr ? trust->Verify(chain) : X509_V_OK;
  if (verdict == X509_V_ERR_CERT_REVOKED)
    return {"revoked", Unusable(path + " is revoked; issue a new certificate")};
  if (verdict != X509_V_OK) {
    return {"untrusted", Unusable(path + " fails the check against ca.crt (" +
                                  X509_verify_cert_error_string(verdict) +
                                  "); copy both from the same CA's folder")};
  }
  KeyPassword none;
  none.NeverPrompt();
  const std::string key_path = fs::path(path).replace_extension(".key");
  const auto key = ReadKey(key_path, none);
  if (key.ok() && RoleOf(certificate) != "ca" &&
      X509_check_private_key(certificate, key->get()) != 1) {
    return {"untrusted",
            Unusable(path + " does not match " + key_path + "; copy both from the same folder")};
  }
  return {trust != nullptr ? "valid" : "unchecked", absl::OkStatus()};
}

Description Unreadable(const fs::path& path, const absl::Status& error) {
  return {.path = path, .state = "unreadable", .status = error};
}

Description Describe(const Chain& chain, const TrustStore* trust, const fs::path& path) {
  X509* certificate = chain.front().get();
  const auto [state, status] = Judge(chain, trust, path);
  const std::string role = RoleOf(certificate);
  return {.path = path,
          .role = role,
          .subject = SubjectOf(certificate),
          .issuer = NameText(X509_get_issuer_name(certificate)),
          .serial = SerialOf(certificate),
          .hosts = role == "client" ? std::vector<std::string>() : HostNamesOf(certificate),
          .key = DescribeKey(certificate),
          .expires_unix_s = UnixSeconds(X509_get0_notAfter(certificate)),
          .state = state,
          .status = status,
          .in_use = path.parent_path().filename() != "issued"};
}

std::vector<fs::path> FilesOf(const fs::path& folder) {
  std::error_code ignored;
  std::vector<fs::path> files = {folder / "ca.crt"};
  for (const char* name : {"server.crt", "client.crt"}) {
    if (!IsAbsent(folder / name)) files.push_back(folder / name);
  }
  const std::set<fs::path> issued(fs::directory_iterator(folder / "issued", ignored), {});
  std::ranges::copy_if(issued, std::back_inserter(files),
                       [](const fs::path& file) { return file.extension() == ".crt"; });
  return files;
}

}  // namespace

std::vector<Description> Inspect(const std::string& path, const std::string& ca_dir) {
  std::error_code ignored;
  const bool is_folder = fs::is_directory(path, ignored);
  fs::path folder = is_folder ? fs::path(path) : fs::absolute(path, ignored).parent_path();
  if (!is_folder && folder.filename() == "issued") folder = folder.parent_path();
  const std::vector<fs::path> files = is_folder ? FilesOf(folder) : std::vector<fs::path>{path};
  if (!ca_dir.empty()) folder = ca_dir;
  // The last one may bring the CA that signed ca.crl.
  const auto trust = TrustStore::Load(folder, ReadCertificates(files.back()).value_or(Chain()));

  std::vector<Description> all;
  for (const fs::path& file : files) {
    auto chain = ReadCertificates(file);
    if (!chain.ok()) all.push_back(Unreadable(file, chain.status()));
    for (; chain.ok() && !chain->empty(); chain->erase(chain->begin())) {
      all.push_back(Describe(*chain, trust.ok() ? &*trust : nullptr, file));
    }
  }
  if (!trust.ok() && (!ca_dir.empty() || !IsAbsent(folder / "ca.crt")) && all.front().status.ok()) {
    all.push_back(Unreadable(folder, trust.status()));
  }
  return all;
}

}  // namespace npud::certs
