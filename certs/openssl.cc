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

std::string BioText(BIO* bio) {
  char* data = nullptr;
  const auto size = BIO_get_mem_data(bio, &data);
  return size > 0 ? std::string(data, size) : "";
}

std::string NameText(const X509_NAME* name) {
  const Owned<BIO> text(BIO_new(BIO_s_mem()));
  X509_NAME_print_ex(text.get(), name, 0, XN_FLAG_RFC2253 & ~ASN1_STRFLGS_ESC_MSB);
  return ValidUtf8(BioText(text.get()));
}

std::string SubjectOf(const X509* certificate) {
  return NameText(X509_get_subject_name(certificate));
}

std::string SerialOf(const X509* certificate) {
  const Owned<BIO> text(BIO_new(BIO_s_mem()));
  i2a_ASN1_INTEGER(text.get(), X509_get0_serialNumber(certificate));
  return BioText(text.get());
}

std::string TimeText(const ASN1_TIME* time) {
  const Owned<BIO> text(BIO_new(BIO_s_mem()));
  ASN1_TIME_print(text.get(), time);
  return BioText(text.get());
}

int64_t UnixSeconds(const ASN1_TIME* time) {
  tm parts{};
  ASN1_TIME_to_tm(time, &parts);
  return timegm(&parts);
}

std::vector<std::string> HostNamesOf(const X509* certificate) {
  const int index = X509_get_ext_by_NID(certificate, NID_subject_alt_name, -1);
  if (index < 0) return {};
  const Owned<BIO> text(BIO_new(BIO_s_mem()));
  X509V3_EXT_print(text.get(), X509_get_ext(certificate, index), 0, 0);
  std::vector<std::string> names;
  for (const std::string& entry : SplitList(BioText(text.get()))) {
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
