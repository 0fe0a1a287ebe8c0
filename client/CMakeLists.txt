# The library reaches hosts and returns values. It neither parses flags nor prints.
npud_sources(sources base capture connect dyno fetch rpc)
add_library(npud_client STATIC ${sources})
target_link_libraries(npud_client PUBLIC npud_api npud_net npud_ipc)

npud_sources(sources commands doctor dyno/commands flags run shell views)
add_library(npud_cli STATIC ${sources})
target_link_libraries(npud_cli PUBLIC npud_client npud_analysis)
set_target_properties(npud_client npud_cli PROPERTIES UNITY_BUILD_BATCH_SIZE 13)

add_executable(npuctl main.cc grpc_cores.cc)
target_link_options(npuctl PRIVATE -Wl,--wrap=gpr_cpu_num_cores,--wrap=gpr_cpu_current_cpu)
target_link_libraries(npuctl PRIVATE npud_cli)

npud_test(client_test FOLDERS . LIBRARIES npud_cli)
