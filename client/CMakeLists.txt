add_library(npud_client STATIC capture_output.cc dial.cc fleet.cc follow.cc hosts.cc npud_connection.cc
            outcome.cc output.cc trace_flags.cc)
target_link_libraries(npud_client PUBLIC npud_proto npud_net npud_ipc nlohmann_json::nlohmann_json)

add_executable(npuctl command_line.cc main.cc commands/cancel.cc commands/captures.cc
               commands/certs.cc commands/nputrace.cc commands/status.cc commands/version.cc
               commands/wait.cc)
target_link_libraries(npuctl PRIVATE npud_client)

npud_test(client_test SOURCES client_test.cc LIBRARIES npud_client)
