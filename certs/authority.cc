#include "certs/authority.h"

#include <absl/strings/ascii.h>
#include <fcntl.h>
#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <cstring>
#include <filesystem>

#include "certs/policy.h"
#include "certs/signing.h"
#include "certs/trust.h"
#include "common/base/text_file.h"
#include "common/base/unique_fd.h"

namespace npud::certs {
namespace {

constexpr mode_t kPublicMode = 0640;
constexpr mode_t kSecretMode = 0600;

struct NewFile {
  std::string path;
  std::string text;
  mode_t mode = kPublicMode;
};

absl::Status CannotWrite(const std::string& path) {
  return absl::InternalError("cannot write " + path + ": " + std::strerror(errno));
}

absl::Status MakeFolder(const std::filesystem::path& dir) {
  std::error_code error;
  if (std::filesystem::create_directories(dir, error)) {
    std::filesystem::permissions(dir, std::filesystem::perms::owner_all, error);
  }
  if (!error) return absl::OkStatus();
  return absl::InternalError("cannot make " + dir.string() + ": " + error.message());
}

absl::Status Create(const NewFile& file) {
  if (auto status = MakeFolder(std::filesystem::path(file.path).parent_path()); !status.ok()) {
    return status;
  }
  const UniqueFd fd(open(file.path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, file.mode));
  if (!fd && errno == EEXIST) {
    return absl::AlreadyExistsError(
        file.path + " already exists; choose another folder, or move the old certificates away");
  }
  if (!fd) return CannotWrite(file.path);
  errno = ENOSPC;  // A short write sets none.
  if (write(fd.get(), file.text.data(), file.text.size()) == std::ssize(file.text) &&
      fsync(fd.get()) == 0) {
    return absl::OkStatus();
  }
  absl::Status status = CannotWrite(file.path);
  unlink(file.path.c_str());
  return status;
}

absl::Status CreateAllOrNone(const std::vector<NewFile>& files) {
  for (size_t made = 0; made < files.size(); ++made) {
    if (absl::Status status = Create(files[made]); !status.ok()) {
      while (made > 0) unlink(files[--made].path.c_str());
      return status;
    }
  }
  return absl::OkStatus();
}

void AddFiles(const std::string& stem, const Identity& identity, std::vector<NewFile>& files) {
  files.push_back({stem + ".crt", AsPem(identity.certificate())});
  files.push_back({stem + ".key", AsPem(identity.key.get()), kSecretMode});
}

NewFile IssuedCopy(const std::string& dir, const Request& request, const Identity& leaf) {
  std::string name = request.hosts.empty() ? request.user : request.hosts.front().substr(0, 64);
  for (char& c : name) {
    if (!absl::ascii_isalnum(c) && absl::ascii_isascii(c)) c = '_';
  }
  return {dir + "/issued/" + name + "-" + SerialOf(leaf.certificate()) + ".crt",
          AsPem(leaf.certificate())};
}

// NFS locks only a file that is open for writing, which a key's mode may not allow.
UniqueFd Lock(const std::string& path) {
  UniqueFd file(open(path.c_str(), O_RDWR | O_CLOEXEC));
  if (!file) file.reset(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  return file && flock(file.get(), LOCK_EX) == 0 ? std::move(file) : UniqueFd();
}

// Whoever can read `model` can read the new file.
absl::Status Replace(const std::string& path, const std::string& text, const std::string& model) {
  const std::string draft = path + ".new";
  unlink(draft.c_str());
  if (absl::Status status = Create({draft, text}); !status.ok()) return status;
  if (struct stat rights{}; stat(model.c_str(), &rights) == 0) {
    std::ignore = chown(draft.c_str(), rights.st_uid, rights.st_gid);
    chmod(draft.c_str(), rights.st_mode & 0666);
  }
  return rename(draft.c_str(), path.c_str()) == 0 ? absl::OkStatus() : CannotWrite(path);
}

}  // namespace

absl::Status Authority::Init(const std::string& dir, const Request& server, int ca_days) {
  const auto root = MakeRoot(server.key_type.value_or(KeyType::kP256), ca_days);
  if (!root.ok()) return root.status();
  std::vector<NewFile> files;
  AddFiles(dir + "/ca", *root, files);
  for (const Request& request : {server, Request{.user = "npuctl", .days = server.days}}) {
    const auto leaf = MakeLeaf(request, *root);
    if (!leaf.ok()) return leaf.status();
    AddFiles(dir + (request.hosts.empty() ? "/client" : "/server"), *leaf, files);
  }
  return CreateAllOrNone(files);
}

absl::StatusOr<Authority> Authority::Open(const std::string& dir, KeyPassword& password) {
  auto candidates = ReadCertificates(dir + "/ca.crt");
  if (!candidates.ok()) return candidates.status();
  if (IsAbsent(dir + "/ca.key")) {
    return Unusable(dir + " has no ca.key; set --dir to the folder in which the CA was created");
  }
  auto key = ReadKey(dir + "/ca.key", password);
  if (!key.ok()) return key.status();
  for (Owned<X509>& candidate : *candidates) {
    if (X509_check_private_key(candidate.get(), key->get()) != 1) continue;
    if (auto status = CheckAuthority(candidate.get(), dir + "/ca.crt"); !status.ok()) return status;
    Identity identity{.key = *std::move(key)};
    identity.chain.push_back(std::move(candidate));
    ERR_clear_error();
    return Authority(dir, std::move(identity));
  }
  return Unusable(dir + "/ca.key is not the key of ca.crt; copy both from the same folder");
}

absl::StatusOr<Owned<X509>> Authority::Issue(const Request& request, const std::string& out) const {
  auto leaf = MakeLeaf(request, identity_);
  if (!leaf.ok()) return leaf.status();
  std::vector<NewFile> files;
  AddFiles(out + (request.hosts.empty() ? "/client" : "/server"), *leaf, files);
  for (const std::string name : {"/ca.crt", "/ca.crl"}) {
    if (IsAbsent(dir_ + name)) continue;
    const auto ours = ReadUncheckedText(dir_ + name, SIZE_MAX / 2);
    if (!ours.ok()) return Unusable(ours.error());
    const auto theirs = ReadUncheckedText(out + name, SIZE_MAX / 2);
    if (!theirs.ok() || *theirs != *ours) files.push_back({out + name, *ours});
  }
  files.push_back(IssuedCopy(dir_, request, *leaf));
  if (absl::Status status = CreateAllOrNone(files); !status.ok()) return status;
  return std::move(leaf->chain.front());
}

absl::StatusOr<bool> Authority::Revoke(X509* certificate, const std::string& path) const {
  if (X509_cmp(certificate, identity_.certificate()) == 0) {
    return Unusable(path +
                    " is the CA itself; to stop trusting it, remove it from ca.crt on each host");
  }
  if (X509_verify(certificate, identity_.key.get()) != 1) {
    return Unusable(path + " was not issued by " + dir_ +
                    "/ca.crt; set --dir to the folder of the CA that issued it");
  }
  // Two revocations at once must not lose one.
  const UniqueFd lock = Lock(dir_ + "/ca.key");
  if (!lock) {
    return Unusable("cannot lock " + dir_ + "/ca.key: " + std::strerror(errno) +
                    "; copy the CA's folder to a local disk, and revoke there");
  }
  const std::string list_path = dir_ + "/ca.crl";
  const bool has_list = !IsAbsent(list_path);
  const auto lists = has_list ? ReadRevocationLists(list_path) : std::vector<Owned<X509_CRL>>();
  if (!lists.ok()) return lists.status();
  X509_CRL* earlier = nullptr;
  std::string of_other_cas;
  for (const Owned<X509_CRL>& list : *lists) {
    if (earlier == nullptr && IsSignedBy(list.get(), identity_.certificate())) {
      earlier = list.get();
    } else {
      of_other_cas += AsPem(list.get());
    }
  }
  if (earlier != nullptr && X509_CRL_get0_by_cert(earlier, nullptr, certificate) == 1) return false;
  const auto list = MakeRevocationList(earlier, certificate, identity_);
  if (!list.ok()) return list.status();
  const absl::Status status = Replace(list_path, AsPem(list->get()) + of_other_cas,
                                      has_list ? list_path : dir_ + "/ca.crt");
  if (!status.ok()) return status;
  return true;
}

}  // namespace npud::certs
