#include "certs/openssl.h"

#include <arpa/inet.h>
#include <openssl/err.h>
#include <openssl/x509v3.h>

#include <cstring>

#include "common/base/text.h"

namespace npud::certs {

std::string TakeOpenSslError() {
  const auto code = ERR_get_error();
  ERR_clear_error();
  if (ERR_SYSTEM_ERROR(code)) return std::strerror(ERR_GET_REASON(code));
  const char* reason = ERR_reason_error_string(code);
  return reason != nullptr ? reason : "unknown error";
}

std::string BioText(const std::function<void(BIO*)>& write) {
  const Owned<BIO> bio(BIO_new(BIO_s_mem()));
  write(bio.get());
  char* data = nullptr;
  const auto size = BIO_get_mem_data(bio.get(), &data);
  return size > 0 ? std::string(data, size) : "";
}

std::string NameText(const X509_NAME* name) {
  constexpr auto kFlags = XN_FLAG_RFC2253 & ~ASN1_STRFLGS_ESC_MSB;
  return ValidUtf8(BioText([&](BIO* text) { X509_NAME_print_ex(text, name, 0, kFlags); }));
}

std::string SubjectOf(const X509* certificate) {
  return NameText(X509_get_subject_name(certificate));
}

std::string SerialOf(const X509* certificate) {
  return BioText([&](BIO* text) { i2a_ASN1_INTEGER(text, X509_get0_serialNumber(certificate)); });
}

std::string TimeText(const ASN1_TIME* time) {
  return BioText([&](BIO* text) { ASN1_TIME_print(text, time); });
}

int64_t UnixSeconds(const ASN1_TIME* time) {
  tm parts{};
  ASN1_TIME_to_tm(time, &parts);
  return timegm(&parts);
}

std::vector<std::string> HostNamesOf(const X509* certificate) {
  const int index = X509_get_ext_by_NID(certificate, NID_subject_alt_name, -1);
  if (index < 0) return {};
  const auto print = [&](BIO* text) {
    X509V3_EXT_print(text, X509_get_ext(certificate, index), 0, 0);
  };
  std::vector<std::string> names;
  for (const std::string& entry : SplitList(BioText(print))) {
    if (!entry.starts_with("DNS:") && !entry.starts_with("IP Address:")) continue;
    names.push_back(entry.substr(entry.find(':') + 1));
  }
  return names;
}

std::string_view ProtocolOf(const SSL* session) {
  const unsigned char* name = nullptr;
  unsigned size = 0;
  if (session != nullptr) SSL_get0_alpn_selected(session, &name, &size);
  return {reinterpret_cast<const char*>(name), size};
}

bool IsIpAddress(const std::string& host) {
  in6_addr address{};
  return inet_pton(AF_INET, host.c_str(), &address) == 1 ||
         inet_pton(AF_INET6, host.c_str(), &address) == 1;
}

}  // namespace npud::certs
