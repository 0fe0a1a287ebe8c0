# These two link no library, because the shim uses them too.
npud_sources(sources base)
if(NPUD_SHIM_ONLY)
  list(FILTER sources EXCLUDE REGEX "/text_file.cc$")  # It needs RapidJSON's headers.
endif()
add_library(npud_base STATIC ${sources})

# The shim cannot link Protobuf, so the option tables get the schema's defaults as text.
set(schema ${PROJECT_SOURCE_DIR}/proto/npud/v1/npud.proto)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${schema})
file(STRINGS ${schema} lines REGEX "^message |\\[default = ")
set(defaults "#pragma once\n")
foreach(line IN LISTS lines)
  if(line MATCHES "^message ([A-Za-z]+)")
    set(scope npud::defaults::${CMAKE_MATCH_1})
  elseif(line MATCHES "([a-z0-9_]+) = [0-9]+ \\[default = \"?([^]\"]*)")
    string(APPEND defaults
           "namespace ${scope} { inline constexpr char ${CMAKE_MATCH_1}[] = \"${CMAKE_MATCH_2}\"; }\n")
  endif()
endforeach()
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/npud/v1/defaults.h CONTENT "${defaults}" @ONLY)

npud_sources(sources request)
add_library(npud_request STATIC ${sources})
target_link_libraries(npud_request PUBLIC npud_base)
target_include_directories(npud_request SYSTEM PRIVATE ${PROJECT_BINARY_DIR}/generated)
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
# Asio 1.22 does not see that Clang has coroutines.
target_compile_definitions(npud_net PUBLIC ASIO_HAS_CO_AWAIT=1 ASIO_HAS_STD_COROUTINE=1)
npud_test(common_test FOLDERS api dyno net LIBRARIES npud_api npud_net)
