npud_sources(sources capture connect fetch shell views)
add_library(npud_client STATIC ${sources})
target_link_libraries(npud_client PUBLIC npud_analysis npud_api npud_net npud_ipc)

npud_sources(sources commands doctor run)
add_executable(npuctl main.cc ${sources})
target_link_libraries(npuctl PRIVATE npud_client)
set_target_properties(npud_client npuctl PROPERTIES UNITY_BUILD_BATCH_SIZE 13)

npud_test(client_test FOLDERS . capture connect shell LIBRARIES npud_client)
