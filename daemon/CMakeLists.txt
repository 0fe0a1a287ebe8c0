# The core links no transport, so it cannot come to depend on one.
add_library(npud_core STATIC core/capture_history.cc core/coordinator.cc core/monitors.cc
            core/process_registry.cc core/selection.cc core/step_times.cc)
target_link_libraries(npud_core PUBLIC npud_proto)

add_executable(npud config.cc control_service.cc core_client.cc dyno_service.cc event_loop.cc
               gflags_syntax.cc linux_host.cc listener.cc main.cc rpc_servers.cc runtime_folder.cc
               shim_server.cc tcp_server.cc workers.cc fabric/fabric_server.cc
               fabric/fabric_socket.cc fabric/outside_view.cc fabric/poller.cc
               files/file_service.cc files/held_files.cc capture_recorder.cc stacks.cc
               state_file.cc metrics/counters.cc metrics/exposition.cc metrics/metrics_server.cc
               rules/firing.cc rules/rule_book.cc rules/watcher.cc)
target_link_libraries(npud PRIVATE npud_core npud_ipc npud_net spdlog::spdlog)
set_target_properties(npud PROPERTIES UNITY_BUILD_BATCH_SIZE 15)

npud_test(core_test SOURCES core/core_test.cc core/step_times_test.cc LIBRARIES npud_core)
