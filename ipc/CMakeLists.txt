npud_sources(sources .)
add_library(npud_ipc STATIC ${sources})
target_link_libraries(npud_ipc PUBLIC npud_base)

npud_test(ipc_test FOLDERS . LIBRARIES npud_ipc)
