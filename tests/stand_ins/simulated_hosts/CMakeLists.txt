# Only a benchmark and a slow test use it, and they build it.
add_executable(simulated_hosts EXCLUDE_FROM_ALL main.cc service.cc)
target_link_libraries(simulated_hosts PRIVATE npud_why npud_net)
set_target_properties(simulated_hosts PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
