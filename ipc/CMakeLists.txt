add_library(npud_ipc STATIC fabric.cc local_socket.cc message.cc runtime_dir.cc status_page.cc)

npud_test(ipc_test SOURCES ipc_test.cc LIBRARIES npud_ipc)
