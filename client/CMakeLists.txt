add_library(npud_client STATIC connect/dial.cc connect/dynolog_connection.cc connect/fleet.cc
            connect/hosts.cc connect/npud_connection.cc connect/schedulers.cc analysis_output.cc capture_output.cc
            download.cc fetch.cc follow.cc outcome.cc output.cc program.cc progress.cc rules.cc
            screen.cc start.cc top_view.cc trace_flags.cc)
target_link_libraries(npud_client PUBLIC npud_analysis npud_proto npud_net npud_ipc)

add_executable(npuctl command_line.cc main.cc commands/analyze.cc commands/cancel.cc commands/captures.cc
               commands/certs.cc commands/doctor.cc commands/fetch.cc commands/gputrace.cc
               commands/npu_monitor.cc commands/nputrace.cc commands/parse.cc commands/run.cc
               commands/rules.cc commands/stacks.cc commands/top.cc
               commands/status.cc commands/version.cc commands/wait.cc doctor/host_checks.cc
               doctor/process_checks.cc doctor/python_checks.cc run/job.cc run/msprof.cc
               run/results.cc run/settings.cc)
target_link_libraries(npuctl PRIVATE npud_client)
set_target_properties(npud_client npuctl PROPERTIES UNITY_BUILD_BATCH_SIZE 13)

npud_test(client_test SOURCES client_test.cc LIBRARIES npud_client)
