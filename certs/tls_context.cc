#include "certs/tls_context.h"

#include <absl/strings/match.h>
#include <openssl/x509v3.h>

#include <cstring>

#include "certs/policy.h"
#include "common/base/text.h"

namespace npud::certs {
namespace {

constexpr unsigned char kHttp2Alpn[] = {2, 'h', '2'};
constexpr unsigned char kPeerAlpn[] = {4, 'n', 'p', 'u', 'd'};
constexpr size_t kMaxListedHosts = 6;

absl::StatusOr<Identity> LoadIdentity(const std::string& stem, KeyPassword& password) {
  const std::string path = stem + ".crt";
  auto chain = ReadCertificates(path);
  if (!chain.ok()) return chain.status();
  absl::Status status = CheckValidity(chain->front().get(), path);
  for (const Owned<X509>& certificate : *chain)
    status.Update(CheckStrength(certificate.get(), path + ": " + SubjectOf(certificate.get())));
  if (!status.ok()) return status;
  auto key = ReadKey(stem + ".key", password);
  if (!key.ok()) return key.status();
  if (X509_check_private_key(chain->front().get(), key->get()) != 1) {
    TakeOpenSslError();
    return Unusable(stem + ".key is not the key of " + path + "; copy both from the same folder");
  }
  return Identity{*std::move(chain), *std::move(key)};
}

bool UseIdentity(SSL_CTX* context, const Identity& identity) {
  bool ok = SSL_CTX_use_certificate(context, identity.certificate()) == 1 &&
            SSL_CTX_use_PrivateKey(context, identity.key.get()) == 1;
  for (size_t i = 1; ok && i < identity.chain.size(); ++i) {
    ok = SSL_CTX_add1_chain_cert(context, identity.chain[i].get()) == 1;
  }
  return ok;
}

Owned<SSL_CTX> NewContext() {
  Owned<SSL_CTX> context(SSL_CTX_new(TLS_method()));
  if (!context) return context;
  SSL_CTX_set_min_proto_version(context.get(), TLS1_2_VERSION);
  SSL_CTX_set_security_level(context.get(),
                             std::max(SSL_CTX_get_security_level(context.get()), kSecurityLevel));
  // Every connection proves its certificate afresh.
  SSL_CTX_set_options(context.get(),
                      SSL_OP_NO_TICKET | SSL_OP_NO_RENEGOTIATION | SSL_OP_IGNORE_UNEXPECTED_EOF);
  SSL_CTX_set_session_cache_mode(context.get(), SSL_SESS_CACHE_OFF);
  SSL_CTX_set_num_tickets(context.get(), 0);
  SSL_CTX_set_mode(context.get(), SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_NO_AUTO_CHAIN |
                                      SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER |
                                      SSL_MODE_RELEASE_BUFFERS);
  SSL_CTX_set_verify(context.get(), SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
  return context;
}

SSL* SessionOf(X509_STORE_CTX* check) {
  return static_cast<SSL*>(X509_STORE_CTX_get_ex_data(check, SSL_get_ex_data_X509_STORE_CTX_idx()));
}

int SelectProtocol(SSL*, const unsigned char** chosen, unsigned char* chosen_size,
                   const unsigned char* offered, unsigned offered_size, void*) {
  for (const unsigned char* ours : {&kHttp2Alpn[0], &kPeerAlpn[0]}) {
    if (SSL_select_next_proto(const_cast<unsigned char**>(chosen), chosen_size, ours, ours[0] + 1,
                              offered, offered_size) == OPENSSL_NPN_NEGOTIATED) {
      return SSL_TLSEXT_ERR_OK;
    }
  }
  return SSL_TLSEXT_ERR_NOACK;
}

// Forgives a peer one thing alone: that its certificate is a server's.
int AdmitPeers(int ok, X509_STORE_CTX* store) {
  if (ok != 0) return ok;
  return static_cast<int>(
      IsPeer(SessionOf(store)) && X509_STORE_CTX_get_error(store) == X509_V_ERR_INVALID_PURPOSE &&
      X509_STORE_CTX_get_error_depth(store) == 0 &&
      X509_check_purpose(X509_STORE_CTX_get0_cert(store), X509_PURPOSE_SSL_SERVER, 0) == 1);
}

// Where a session keeps the certificate that it rejected.
int RejectedSlot() {
  static const int slot = SSL_get_ex_new_index(
      0, nullptr, nullptr, nullptr,
      [](void*, void* certificate, auto...) { X509_free(static_cast<X509*>(certificate)); });
  return slot;
}

X509* RejectedBy(const SSL* session) {
  return static_cast<X509*>(SSL_get_ex_data(session, RejectedSlot()));
}

int VerifyPeer(X509_STORE_CTX* check, void* trust) {
  if (static_cast<const TrustStore*>(trust)->Verify(check)) return 1;
  X509* culprit = X509_STORE_CTX_get_current_cert(check);
  if (culprit == nullptr) culprit = X509_STORE_CTX_get0_cert(check);
  if (RejectedBy(SessionOf(check)) == nullptr && X509_up_ref(culprit) == 1) {
    SSL_set_ex_data(SessionOf(check), RejectedSlot(), culprit);
  }
  return 0;
}

}  // namespace

bool IsNoCerts(const std::string& dir) { return absl::EqualsIgnoreCase(dir, "NO_CERTS"); }

bool IsPeer(const SSL* session) { return ProtocolOf(session) == "npud"; }

Chain ProvedChain(const SSL* session) {
  Chain chain;
  const auto* proved = SSL_get0_verified_chain(session);
  for (int i = 0; i < sk_X509_num(proved); ++i) {
    X509_up_ref(chain.emplace_back(sk_X509_value(proved, i)).get());
  }
  return chain;
}

std::string ExplainRefusal(const SSL* session, const std::string& reason) {
  X509* certificate = RejectedBy(session);
  if (certificate == nullptr) return reason;
  const std::string subject = SubjectOf(certificate);
  if (auto weak = CheckStrength(certificate, subject); !weak.ok())
    return std::string(weak.message());
  return subject + ": " + X509_verify_cert_error_string(SSL_get_verify_result(session));
}

absl::StatusOr<TlsContext> TlsContext::Load(const std::string& dir, Role role,
                                            KeyPassword& password) {
  const std::string stem = dir + (role == Role::kClient ? "/client" : "/server");
  const auto identity = LoadIdentity(stem, password);
  if (!identity.ok()) return identity.status();
  auto trust = TrustStore::Load(dir, identity->chain);
  if (!trust.ok()) return trust.status();
  TlsContext loaded(dir, *std::move(trust));
  loaded.certificate_path_ = stem + ".crt";
  loaded.context_ = NewContext();
  SSL_CTX* context = loaded.context_.get();
  if (context == nullptr || !UseIdentity(context, *identity)) {
    return Unusable("cannot use " + stem + ".crt: " + TakeOpenSslError());
  }
  SSL_CTX_set1_cert_store(context, loaded.trust_->store());
  SSL_CTX_set_cert_verify_callback(context, VerifyPeer, loaded.trust_.get());
  if (role == Role::kServer) {
    SSL_CTX_set_alpn_select_cb(context, SelectProtocol, nullptr);
    SSL_CTX_set_verify(context, SSL_CTX_get_verify_mode(context), AdmitPeers);
  } else if (role == Role::kPeer) {
    SSL_CTX_set_alpn_protos(context, kPeerAlpn, sizeof kPeerAlpn);
  } else {
    SSL_CTX_set_alpn_protos(context, kHttp2Alpn, sizeof kHttp2Alpn);
  }
  return loaded;
}

Owned<SSL> TlsContext::NewSession(const std::string& host) const {
  Owned<SSL> session(SSL_new(context_.get()));
  if (host.empty()) {
    SSL_set_accept_state(session.get());
    return session;
  }
  SSL_set_connect_state(session.get());
  SSL_set_hostflags(session.get(), X509_CHECK_FLAG_NEVER_CHECK_SUBJECT);
  SSL_set1_host(session.get(), host.c_str());
  if (!IsIpAddress(host)) SSL_set_tlsext_host_name(session.get(), host.c_str());
  return session;
}

std::map<std::string, int64_t> TlsContext::Expiries() const {
  std::map<std::string, int64_t> expiries = trust_->Expiries();
  expiries["server.crt"] =
      UnixSeconds(X509_get0_notAfter(SSL_CTX_get0_certificate(context_.get())));
  return expiries;
}

std::string TlsContext::ExplainFailure(const SSL* session, const std::string& host,
                                       const std::string& reason) const {
  const auto verdict = SSL_get_verify_result(session);
  switch (verdict) {
    case X509_V_OK:
      break;
    case X509_V_ERR_HOSTNAME_MISMATCH:
    case X509_V_ERR_IP_ADDRESS_MISMATCH: {
      std::vector<std::string> hosts = HostNamesOf(RejectedBy(session));
      if (const size_t count = hosts.size(); count > kMaxListedHosts) {
        hosts.resize(kMaxListedHosts);
        hosts.back() = std::to_string(count - kMaxListedHosts + 1) + " more";
      }
      const std::string names = Join(hosts, ", ");
      return "the daemon's server.crt is valid for " + (names.empty() ? "no host at all" : names) +
             ", not for '" + host +
             "'; use one of those names in --hostname, or issue a new certificate";
    }
    case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY:
    case X509_V_ERR_UNABLE_TO_VERIFY_LEAF_SIGNATURE:
    case X509_V_ERR_SELF_SIGNED_CERT_IN_CHAIN:
    case X509_V_ERR_DEPTH_ZERO_SELF_SIGNED_CERT:
    case X509_V_ERR_CERT_SIGNATURE_FAILURE:
      return "the daemon's server.crt was not issued by " + dir_ +
             "/ca.crt; use certificates from the daemon's CA";
    default:
      return "the daemon's server.crt fails the check against " + dir_ +
             "/ca.crt: " + ExplainRefusal(session, reason);
  }
  const std::string refused = "the daemon refused " + certificate_path_ + ": ";
  if (absl::StrContains(reason, "unknown ca") || absl::StrContains(reason, "decrypt error")) {
    return refused +
           "the daemon's CA did not issue this certificate; use certificates from the daemon's CA";
  }
  if (absl::StrContains(reason, "alert") && absl::StrContains(reason, "certificate")) {
    return refused + reason.substr(reason.find("alert ") + std::strlen("alert "));
  }
  return "TLS failed: " + reason + "; if the daemon has no certificates, use --certs-dir NO_CERTS";
}

}  // namespace npud::certs
