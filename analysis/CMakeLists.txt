# Apart from the rest, because npud uses it too.
npud_sources(sources why)
add_library(npud_why STATIC ${sources})
target_link_libraries(npud_why PUBLIC npud_api)

npud_sources(sources model readers reports analyses advisor)
add_library(npud_analysis STATIC ${sources})
target_link_libraries(npud_analysis PUBLIC npud_why npud_base npud_third_party simdjson::simdjson
                      xlsxwriter)
# Otherwise simdjson's inline code differs between the library and its unoptimised tests.
target_compile_definitions(npud_analysis PUBLIC SIMDJSON_DEVELOPMENT_CHECKS=0)
set_target_properties(npud_analysis PROPERTIES UNITY_BUILD_BATCH_SIZE 16)

npud_test(analysis_test FOLDERS analyses readers reports why LIBRARIES npud_analysis)
