add_library(npud_request STATIC config_file.cc option_set.cc output_roots.cc schedule.cc tables.cc trace.cc)
target_link_libraries(npud_request PUBLIC npud_base)

npud_test(request_test SOURCES request_test.cc LIBRARIES npud_request)
