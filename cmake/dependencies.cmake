find_package(OpenSSL 3.0 REQUIRED)
find_package(spdlog REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(simdjson REQUIRED)
find_package(PkgConfig REQUIRED)
find_program(PROTOC protoc REQUIRED)
find_program(GRPC_CPP_PLUGIN grpc_cpp_plugin REQUIRED)

# TLS is done in common/net/, so gRPC's build without it is enough.
pkg_check_modules(RPC REQUIRED grpc++_unsecure protobuf absl_flat_hash_map absl_statusor absl_strings
                  absl_str_format absl_time libarchive libzstd sqlite3)
# The package files leave these out.
set(rpc_names grpc++_reflection ${RPC_STATIC_LIBRARIES} address_sorting cares re2 upb z)
list(REMOVE_DUPLICATES rpc_names)
# Only parts of libarchive that npuctl does not use need these.
list(REMOVE_ITEM rpc_names acl expat lz4 xml2)
set(rpc_libraries "")
foreach(name IN LISTS rpc_names)
  # Loading these as some fifty shared libraries takes most of a command's run time.
  if(NPUD_STATIC_GRPC AND name MATCHES "^(absl_|grpc|gpr|upb|protobuf|address_sorting|cares|re2|sqlite3|zstd|archive|bz2|lzma)")
    find_library(STATIC_${name} lib${name}.a HINTS ${RPC_LIBRARY_DIRS})
  endif()
  if(NPUD_STATIC_GRPC AND STATIC_${name})
    list(APPEND rpc_libraries ${STATIC_${name}})
  else()
    list(APPEND rpc_libraries -l${name})
  endif()
endforeach()
list(JOIN rpc_libraries "," rpc_group)

add_library(npud_third_party INTERFACE)
# Less to read at each start, where the linker and glibc are new enough.
include(CheckLinkerFlag)
check_linker_flag(CXX "-Wl,--fatal-warnings,-z,pack-relative-relocs" PACKS_RELOCATIONS)
if(PACKS_RELOCATIONS)
  target_link_options(npud_third_party INTERFACE "-Wl,-z,pack-relative-relocs")
endif()
target_include_directories(npud_third_party SYSTEM INTERFACE ${RPC_INCLUDE_DIRS})
target_link_directories(npud_third_party INTERFACE ${RPC_LIBRARY_DIRS})
target_link_libraries(npud_third_party INTERFACE
                      "-Wl,--as-needed,--gc-sections,--start-group,${rpc_group},--end-group" Threads::Threads
                      nlohmann_json::nlohmann_json)
