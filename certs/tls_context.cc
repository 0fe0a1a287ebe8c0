#include "certs/tls_context.h"

#include <absl/strings/match.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>
#include <unistd.h>

#include <cstring>

namespace npud::certs {
namespace {

constexpr unsigned char kHttp2Alpn[] = {2, 'h', '2'};
constexpr unsigned char kPeerAlpn[] = {4, 'n', 'p', 'u', 'd'};

absl::Status Bad(const std::string& text) { return absl::FailedPreconditionError(text); }

std::string TimeText(const ASN1_TIME* time) {
  const Owned<BIO> text(BIO_new(BIO_s_mem()));
  ASN1_TIME_print(text.get(), time);
  return BioText(text.get());
}

absl::Status CheckDates(const X509* certificate, const std::string& path) {
  if (X509_cmp_current_time(X509_get0_notAfter(certificate)) < 0) {
    return Bad(path + " expired on " + TimeText(X509_get0_notAfter(certificate)) +
               "; issue a new certificate");
  }
  if (X509_cmp_current_time(X509_get0_notBefore(certificate)) > 0) {
    return Bad(path + " is not valid until " + TimeText(X509_get0_notBefore(certificate)) +
               "; check this host's clock");
  }
  return absl::OkStatus();
}

absl::Status LoadIdentity(SSL_CTX* context, const std::string& stem) {
  const std::string certificate = stem + ".crt";
  const std::string key = stem + ".key";
  if (SSL_CTX_use_certificate_chain_file(context, certificate.c_str()) != 1) {
    return Bad(certificate + " is not a usable PEM certificate: " + TakeOpenSslError());
  }
  if (auto status = CheckDates(SSL_CTX_get0_certificate(context), certificate); !status.ok()) {
    return status;
  }
  const Owned<BIO> file(BIO_new_file(key.c_str(), "r"));
  const auto no_password = [](char*, int, int, void*) { return -1; };
  const Owned<EVP_PKEY> parsed(PEM_read_bio_PrivateKey(file.get(), nullptr, no_password, nullptr));
  if (!parsed) return Bad(key + " is not an unencrypted PEM key: " + TakeOpenSslError());
  if (X509_check_private_key(SSL_CTX_get0_certificate(context), parsed.get()) != 1 ||
      SSL_CTX_use_PrivateKey(context, parsed.get()) != 1) {
    TakeOpenSslError();
    return Bad(key + " is not the key of " + certificate + "; copy both from the same folder");
  }
  return absl::OkStatus();
}

absl::Status LoadTrust(SSL_CTX* context, const std::string& dir) {
  const std::string ca = dir + "/ca.crt";
  if (SSL_CTX_load_verify_file(context, ca.c_str()) != 1) {
    return Bad(ca + " is not a usable PEM certificate: " + TakeOpenSslError());
  }
  const std::string crl_path = dir + "/ca.crl";
  if (access(crl_path.c_str(), F_OK) != 0) return absl::OkStatus();
  const Owned<BIO> file(BIO_new_file(crl_path.c_str(), "r"));
  const Owned<X509_CRL> crl(file ? PEM_read_bio_X509_CRL(file.get(), nullptr, nullptr, nullptr)
                                 : nullptr);
  X509_STORE* store = SSL_CTX_get_cert_store(context);
  if (!crl || X509_STORE_add_crl(store, crl.get()) != 1) {
    return Bad(crl_path + " is not a usable PEM revocation list: " + TakeOpenSslError());
  }
  X509_STORE_set_flags(store, X509_V_FLAG_CRL_CHECK);
  return absl::OkStatus();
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
  const auto* session =
      static_cast<SSL*>(X509_STORE_CTX_get_ex_data(store, SSL_get_ex_data_X509_STORE_CTX_idx()));
  return static_cast<int>(
      IsPeer(session) && X509_STORE_CTX_get_error(store) == X509_V_ERR_INVALID_PURPOSE &&
      X509_STORE_CTX_get_error_depth(store) == 0 &&
      X509_check_purpose(X509_STORE_CTX_get0_cert(store), X509_PURPOSE_SSL_SERVER, 0) == 1);
}

// Where a session keeps the host names of a certificate that it rejected.
int PeerNamesSlot() {
  static const int slot = SSL_get_ex_new_index(
      0, nullptr, nullptr, nullptr,
      [](void*, void* names, auto...) { delete static_cast<std::string*>(names); });
  return slot;
}

int RememberPeerNames(int ok, X509_STORE_CTX* store) {
  auto* session =
      static_cast<SSL*>(X509_STORE_CTX_get_ex_data(store, SSL_get_ex_data_X509_STORE_CTX_idx()));
  if (ok == 0 && SSL_get_ex_data(session, PeerNamesSlot()) == nullptr) {
    SSL_set_ex_data(session, PeerNamesSlot(),
                    new std::string(HostNamesOf(X509_STORE_CTX_get0_cert(store))));
  }
  return ok;
}

}  // namespace

bool IsNoCerts(const std::string& dir) { return absl::EqualsIgnoreCase(dir, "NO_CERTS"); }

bool IsPeer(const SSL* session) {
  const unsigned char* name = nullptr;
  unsigned size = 0;
  if (session != nullptr) SSL_get0_alpn_selected(session, &name, &size);
  return size == kPeerAlpn[0] && std::memcmp(name, kPeerAlpn + 1, size) == 0;
}

absl::StatusOr<TlsContext> TlsContext::Load(const std::string& dir, Role role) {
  const std::string stem = dir + (role == Role::kClient ? "/client" : "/server");
  for (const std::string& path : {dir + "/ca.crt", stem + ".crt", stem + ".key"}) {
    if (access(path.c_str(), R_OK) != 0) {
      return Bad("cannot read " + path + ": " + std::strerror(errno) +
                 "; --certs-dir takes a folder such as 'npuctl certs init' makes");
    }
  }
  Owned<SSL_CTX> context(SSL_CTX_new(TLS_method()));
  if (!context) return Bad("cannot set up TLS: " + TakeOpenSslError());
  SSL_CTX_set_min_proto_version(context.get(), TLS1_2_VERSION);
  // Every connection proves its certificate afresh.
  SSL_CTX_set_options(context.get(),
                      SSL_OP_NO_TICKET | SSL_OP_NO_RENEGOTIATION | SSL_OP_IGNORE_UNEXPECTED_EOF);
  SSL_CTX_set_session_cache_mode(context.get(), SSL_SESS_CACHE_OFF);
  SSL_CTX_set_num_tickets(context.get(), 0);
  SSL_CTX_set_mode(context.get(), SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_NO_AUTO_CHAIN |
                                      SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
  SSL_CTX_set_verify(context.get(), SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
  if (auto status = LoadIdentity(context.get(), stem); !status.ok()) return status;
  if (auto status = LoadTrust(context.get(), dir); !status.ok()) return status;
  if (role == Role::kServer) {
    SSL_CTX_set_alpn_select_cb(context.get(), SelectProtocol, nullptr);
    SSL_CTX_set_verify(context.get(), SSL_CTX_get_verify_mode(context.get()), AdmitPeers);
  } else if (role == Role::kPeer) {
    SSL_CTX_set_alpn_protos(context.get(), kPeerAlpn, sizeof kPeerAlpn);
  } else {
    SSL_CTX_set_alpn_protos(context.get(), kHttp2Alpn, sizeof kHttp2Alpn);
  }
  return TlsContext(dir, std::move(context));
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
  SSL_set_verify(session.get(), SSL_VERIFY_PEER, RememberPeerNames);
  return session;
}

std::map<std::string, int64_t> TlsContext::Expiries() const {
  const auto expiry = [](const X509* certificate) -> int64_t {
    tm time{};
    ASN1_TIME_to_tm(X509_get0_notAfter(certificate), &time);
    return timegm(&time);
  };
  std::map<std::string, int64_t> expiries = {
      {"server.crt", expiry(SSL_CTX_get0_certificate(context_.get()))}};
  const auto* trusted = X509_STORE_get0_objects(SSL_CTX_get_cert_store(context_.get()));
  for (int i = 0; i < sk_X509_OBJECT_num(trusted); ++i) {
    if (const X509* ca = X509_OBJECT_get0_X509(sk_X509_OBJECT_value(trusted, i))) {
      int64_t& soonest = expiries.try_emplace("ca.crt", INT64_MAX).first->second;
      soonest = std::min(soonest, expiry(ca));
    }
  }
  return expiries;
}

std::string TlsContext::ExplainFailure(const SSL* session, const std::string& host,
                                       const std::string& reason) const {
  const auto verdict = SSL_get_verify_result(session);
  switch (verdict) {
    case X509_V_OK:
      break;
    case X509_V_ERR_HOSTNAME_MISMATCH:
    case X509_V_ERR_IP_ADDRESS_MISMATCH:
      return "the daemon's server.crt is valid for " +
             *static_cast<const std::string*>(SSL_get_ex_data(session, PeerNamesSlot())) +
             ", not for '" + host + "'; give --hostname one of those, or issue it again";
    case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY:
    case X509_V_ERR_UNABLE_TO_VERIFY_LEAF_SIGNATURE:
    case X509_V_ERR_SELF_SIGNED_CERT_IN_CHAIN:
    case X509_V_ERR_DEPTH_ZERO_SELF_SIGNED_CERT:
    case X509_V_ERR_CERT_SIGNATURE_FAILURE:
      return "the daemon's server.crt was not issued by " + dir_ +
             "/ca.crt; use certificates from the daemon's CA";
    default:
      return "the daemon's server.crt fails the check against " + dir_ +
             "/ca.crt: " + X509_verify_cert_error_string(verdict);
  }
  const std::string refused = "the daemon refused " + dir_ + "/client.crt: ";
  if (absl::StrContains(reason, "unknown ca") || absl::StrContains(reason, "decrypt error")) {
    return refused + "its ca.crt did not issue it; use certificates from the daemon's CA";
  }
  if (absl::StrContains(reason, "alert") && absl::StrContains(reason, "certificate")) {
    return refused + reason.substr(reason.find("alert ") + std::strlen("alert "));
  }
  return "TLS failed: " + reason + "; if the daemon has no certificates, use --certs-dir NO_CERTS";
}

}  // namespace npud::certs
