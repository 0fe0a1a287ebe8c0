# These two link no library, because the shim uses them too.
npud_sources(sources base)
if(NPUD_SHIM_ONLY)
  list(FILTER sources EXCLUDE REGEX "/text_file.cc$")  # It needs RapidJSON's headers.
endif()
add_library(npud_base STATIC ${sources})

npud_sources(sources request)
add_library(npud_request STATIC ${sources})
target_link_libraries(npud_request PUBLIC npud_base)
npud_test(request_test FOLDERS base request LIBRARIES npud_request)

if(NPUD_SHIM_ONLY)
  return()
endif()

npud_sources(sources api dyno)
add_library(npud_api STATIC ${sources})
target_link_libraries(npud_api PUBLIC npud_proto npud_request OpenSSL::Crypto)
target_compile_definitions(npud_api PUBLIC NPUD_VERSION="${PROJECT_VERSION}")

npud_sources(sources net)
add_library(npud_net STATIC ${sources})
target_link_libraries(npud_net PUBLIC npud_certs)
npud_test(common_test FOLDERS api dyno net LIBRARIES npud_api npud_net)
