npud_sources(recorder_sources recorder)
add_library(npushim_core STATIC
            ${recorder_sources}
            native/budget.cc
            native/capture_tracker.cc
            native/captures.cc
            native/claims.cc
            native/connection.cc
            native/folder_check.cc
            native/output_folder.cc
            native/own_request.cc
            native/plan.cc
            native/recorder.cc
            native/resource_guard.cc
            native/resources.cc
            native/stop_cost.cc)
target_link_libraries(npushim_core PUBLIC npud_ipc npud_request Threads::Threads)

npud_test(shim_test FOLDERS native recorder LIBRARIES npushim_core)

# pip builds the extension for users. Here it is built only to be linted and sanitized.
if(NOT NPUD_SHIM_ONLY AND (CMAKE_CROSSCOMPILING OR NOT NPUD_BUILD_TESTS))
  return()
endif()

find_package(Python 3.8 REQUIRED COMPONENTS Interpreter Development.Module)
add_library(npushim_native MODULE
            native/kineto_counters.cc
            native/kineto_functions.cc
            native/kineto_inputs.cc
            native/kineto_result.cc
            native/kineto_state.cc
            native/module.cc
            native/optimizer_call.cc
            native/parking.cc
            native/profile_hooks.cc
            native/profiler_leftovers.cc
            native/python_stacks.cc
            native/python_threads.cc
            native/python_values.cc
            native/recorder_functions.cc
            native/signals.cc
            native/utilities.cc)
target_include_directories(npushim_native SYSTEM PRIVATE ${Python_INCLUDE_DIRS})
target_compile_definitions(npushim_native PRIVATE Py_LIMITED_API=0x03080000 PY_SSIZE_T_CLEAN
                           NPUD_VERSION="${PROJECT_VERSION}")
target_link_libraries(npushim_native PRIVATE npushim_core ${CMAKE_DL_LIBS})
set_target_properties(npushim_native PROPERTIES PREFIX "" OUTPUT_NAME _native SUFFIX .abi3.so)
target_link_options(npushim_native PRIVATE -Wl,--gc-sections
                    -Wl,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/native/exports.map)
if(NOT NPUD_SANITIZE)
  # Loading the system's libstdc++ first would shadow a newer one that the framework brings.
  target_link_options(npushim_native PRIVATE -static-libstdc++ -s)
endif()

if(SKBUILD)
  install(TARGETS npushim_native DESTINATION npushim)
  install(FILES python/npushim.pth python/_npushim_boot.py DESTINATION .)
endif()
