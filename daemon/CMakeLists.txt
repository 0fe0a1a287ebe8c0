# The core links no transport, so it cannot come to depend on one.
npud_sources(sources core)
add_library(npud_core STATIC ${sources})
target_link_libraries(npud_core PUBLIC npud_api)

npud_sources(sources calls config dyno files metrics records rpc rules shims store system)
add_library(npud_daemon STATIC daemon.cc ${sources})
target_link_libraries(npud_daemon PUBLIC npud_core npud_why npud_ipc npud_net spdlog::spdlog_header_only
                      fmt::fmt-header-only)
set_target_properties(npud_daemon PROPERTIES UNITY_BUILD_BATCH_SIZE 18)

add_executable(npud main.cc)
target_link_libraries(npud PRIVATE npud_daemon)
if(NPUD_STATIC_GRPC AND NOT NPUD_SANITIZE)
  target_link_options(npud PRIVATE -static-libstdc++)  # It saves a tenth of the idle memory.
endif()

npud_test(daemon_test FOLDERS calls config core records rules system LIBRARIES npud_daemon)
