npud_sources(sources .)
add_library(npud_certs STATIC ${sources})
target_link_libraries(npud_certs PUBLIC npud_base OpenSSL::SSL npud_third_party)
set_target_properties(npud_certs PROPERTIES UNITY_BUILD_BATCH_SIZE 16)

npud_test(certs_test FOLDERS . LIBRARIES npud_certs)
