# The core links no transport, so it cannot come to depend on one.
add_library(npud_core STATIC core/coordinator.cc core/monitors.cc core/process_registry.cc
            core/selection.cc)
target_link_libraries(npud_core PUBLIC npud_proto)

add_executable(npud config.cc control_service.cc core_client.cc dyno_service.cc event_loop.cc
               gflags_syntax.cc linux_host.cc listener.cc main.cc rpc_servers.cc runtime_folder.cc
               shim_server.cc tcp_server.cc workers.cc fabric/fabric_server.cc
               fabric/fabric_socket.cc fabric/outside_view.cc fabric/poller.cc
               files/file_service.cc files/held_files.cc)
target_link_libraries(npud PRIVATE npud_core npud_ipc npud_net spdlog::spdlog)

npud_test(core_test SOURCES core/core_test.cc LIBRARIES npud_core)
