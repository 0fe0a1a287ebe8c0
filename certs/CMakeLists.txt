add_library(npud_certs STATIC issue.cc openssl.cc tls_context.cc)
target_link_libraries(npud_certs PUBLIC OpenSSL::SSL npud_third_party)
