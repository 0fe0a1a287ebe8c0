add_library(npud_ipc STATIC fabric.cc launch.cc local_socket.cc message.cc runtime_dir.cc
            status_page.cc)
target_link_libraries(npud_ipc PUBLIC npud_base)

npud_test(ipc_test SOURCES ipc_test.cc launch_test.cc LIBRARIES npud_ipc)
