add_library(fake_cann SHARED fake_cann.cc profiler.cc runtime.cc)
set_target_properties(fake_cann PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
target_compile_options(fake_cann PRIVATE -O0)
