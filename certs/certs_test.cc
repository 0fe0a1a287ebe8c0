#include <gmock/gmock.h>
#include <openssl/pem.h>

#include <random>

#include "certs/authority.h"
#include "certs/credentials.h"
#include "certs/inspect.h"
#include "certs/policy.h"
#include "tests/helpers/temp_folder.h"

namespace npud::certs {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

class CertsTest : public testing::Test {
 protected:
  void SetUp() override { ASSERT_EQ(Init("ca"), absl::OkStatus()); }

  absl::Status Init(const std::string& name) const {
    return Authority::Init(folder_ / name, {.hosts = {"node1", "::1"}, .days = 10}, 20);
  }
  Authority Open(const std::string& name = "ca") {
    return Authority::Open(folder_ / name, password_).value();
  }
  Owned<X509> Issue(const std::string& user, int days = 5) {
    return Open().Issue({.user = user, .days = days}, folder_ / user).value();
  }
  std::string StateOf(const std::string& file) const {
    return Inspect(folder_ / file, folder_ / "ca").at(0).state;
  }

  TempFolder folder_;
  KeyPassword password_{folder_ / "password"};
};

TEST_F(CertsTest, InitMakesThreeValidCertificatesWithPrivateKeys) {
  std::vector<std::string> roles;
  for (const Description& each : Inspect(folder_ / "ca")) {
    roles.push_back(each.role);
    EXPECT_EQ(each.state, "valid") << each.status;
    EXPECT_EQ(each.key, "P-256");
    EXPECT_EQ(fs::status(fs::path(each.path).replace_extension(".key")).permissions(),
              fs::perms::owner_read | fs::perms::owner_write);
  }
  EXPECT_THAT(roles, testing::UnorderedElementsAre("ca", "server", "client"));
}

TEST_F(CertsTest, InitReplacesNothingAndLeavesNothingOnFailure) {
  folder_.Write("used/client.key", "mine");
  EXPECT_TRUE(absl::IsAlreadyExists(Init("used")));
  EXPECT_EQ(folder_.Read("used/client.key"), "mine");
  EXPECT_EQ(std::distance(fs::directory_iterator(folder_ / "used"), {}), 1);
}

TEST_F(CertsTest, ANameThatACertificateCannotHoldIsRefused) {
  for (const Request& request :
       {Request{.hosts = {"a,DNS:b"}}, Request{.hosts = {""}}, Request{.user = "two\nlines"},
        Request{.user = std::string(65, 'a')}})
    EXPECT_TRUE(absl::IsInvalidArgument(Open().Issue(request, folder_ / "out").status()));
  EXPECT_TRUE(IsAbsent(folder_ / "out"));
}

TEST_F(CertsTest, ACertificateEndsWithItsAuthorityAtTheLatest) {
  EXPECT_EQ(UnixSeconds(X509_get0_notAfter(Issue("ann", 1000).get())),
            Inspect(folder_ / "ca/ca.crt").at(0).expires_unix_s);
}

TEST_F(CertsTest, RevocationsAddUpAndSpareTheOthers) {
  for (const std::string user : {"ann", "bob"}) {
    const Owned<X509> certificate = Issue(user);
    EXPECT_TRUE(Open().Revoke(certificate.get(), user).value());
    EXPECT_FALSE(Open().Revoke(certificate.get(), user).value());
  }
  EXPECT_EQ(StateOf("ann/client.crt"), "revoked");
  EXPECT_EQ(StateOf("bob/client.crt"), "revoked");
  EXPECT_EQ(StateOf("ca/client.crt"), "valid");
}

TEST_F(CertsTest, AnotherAuthoritysCertificateOrListCountsForNothing) {
  ASSERT_EQ(Init("other"), absl::OkStatus());
  EXPECT_EQ(StateOf("other/client.crt"), "untrusted");
  const Chain theirs = ReadCertificates(folder_ / "other/client.crt").value();
  EXPECT_THAT(Open().Revoke(theirs[0].get(), "it").status().ToString(), HasSubstr("not issued by"));
  ASSERT_TRUE(Open("other").Revoke(theirs[0].get(), "it").ok());
  folder_.Write("ca/ca.crl", folder_.Read("other/ca.crl"));
  EXPECT_THAT(TrustStore::Load(folder_ / "ca").status().ToString(), HasSubstr("ca.crl"));
}

TEST_F(CertsTest, TheChecksNameTheFileAndWhatIsWrong) {
  const Owned<X509> certificate = Issue("ann");
  const auto verdict = [&] { return CheckAuthority(certificate.get(), "a.crt").ToString(); };
  EXPECT_EQ(verdict(), "OK");
  X509_gmtime_adj(X509_getm_notBefore(certificate.get()), 3600);
  EXPECT_THAT(verdict(), HasSubstr("a.crt is not valid until"));
  X509_gmtime_adj(X509_getm_notAfter(certificate.get()), -3600);
  EXPECT_THAT(verdict(), HasSubstr("a.crt expired on"));
  const Owned<EVP_PKEY> weak(EVP_PKEY_Q_keygen(nullptr, nullptr, "RSA", size_t{1024}));
  X509_set_pubkey(certificate.get(), weak.get());
  EXPECT_THAT(verdict(), HasSubstr("a.crt has a weak key, RSA-1024"));
}

TEST_F(CertsTest, AnEncryptedKeyOpensOnlyWithItsPassword) {
  const Owned<EVP_PKEY> key = ReadKey(folder_ / "ca/client.key", password_).value();
  std::string secret = "open sesame";
  const std::string path =
      folder_.Write("locked.key", BioText([&](BIO* text) {
                      PEM_write_bio_PKCS8PrivateKey(text, key.get(), EVP_aes_256_cbc(), nullptr, 0,
                                                    nullptr, secret.data());
                    }));
  folder_.Write("password", "wrong\n");
  EXPECT_THAT(ReadKey(path, password_).status().ToString(), HasSubstr("does not decrypt " + path));
  folder_.Write("password", secret + "\r\n");
  EXPECT_EQ(AsPem(ReadKey(path, password_).value().get()), AsPem(key.get()));
}

TEST_F(CertsTest, ADamagedFileIsRefusedByNameOrFailsVerification) {
  const TrustStore trust = TrustStore::Load(folder_ / "ca").value();
  const std::string whole = folder_.Read("ca/client.crt");
  std::mt19937 random(6);
  for (int round = 0; round < 300; ++round) {
    std::string text = whole;
    const size_t at = random() % text.size();
    text[at] = "Az9+-\n "[random() % 7];
    const std::string path = folder_.Write("damaged.crt", text);
    const auto chain = ReadCertificates(path);
    if (!chain.ok()) {
      ASSERT_THAT(chain.status().ToString(), HasSubstr(path));
    } else if (trust.Verify(*chain) == X509_V_OK) {
      ASSERT_EQ(AsPem(chain->front().get()), whole);
    }
  }
}

TEST_F(CertsTest, AFailedReloadKeepsTheCredentialsInUse) {
  Credentials credentials(folder_ / "ca", "");
  ASSERT_EQ(credentials.Load(), absl::OkStatus());
  const auto first = credentials.Current();
  const std::string key = folder_.Read("ca/server.key");
  folder_.Write("ca/server.key", folder_.Read("ca/client.key"));
  EXPECT_THAT(credentials.Load().ToString(), HasSubstr("server.key"));
  EXPECT_EQ(credentials.Current().get(), first.get());
  folder_.Write("ca/server.key", key);
  ASSERT_EQ(credentials.Load(), absl::OkStatus());
  EXPECT_NE(credentials.Current().get(), first.get());
}

}  // namespace
}  // namespace npud::certs
