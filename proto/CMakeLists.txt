set(generated_dir ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated_dir})

function(npud_generate stem)
  set(prefix ${generated_dir}/${stem})
  add_custom_command(
    OUTPUT ${prefix}.pb.cc ${prefix}.pb.h ${prefix}.grpc.pb.cc ${prefix}.grpc.pb.h
    COMMAND ${PROTOC} -I${CMAKE_CURRENT_SOURCE_DIR} --cpp_out=${generated_dir}
            --grpc_out=${generated_dir} --plugin=protoc-gen-grpc=${GRPC_CPP_PLUGIN} ${stem}.proto
    DEPENDS ${stem}.proto)
  target_sources(npud_proto PRIVATE ${prefix}.pb.cc ${prefix}.grpc.pb.cc)
  # Serialization is not where any time goes, and this halves the time to compile it.
  set_source_files_properties(${prefix}.pb.cc ${prefix}.grpc.pb.cc PROPERTIES
                              COMPILE_OPTIONS -O1 SKIP_UNITY_BUILD_INCLUSION ON)
endfunction()

add_library(npud_proto STATIC)
npud_generate(npud/v1/npud)
npud_generate(npud/daemon)
npud_generate(health/health)
npud_generate(tensorboard/event)
target_include_directories(npud_proto SYSTEM PUBLIC ${generated_dir})
target_link_libraries(npud_proto PUBLIC npud_third_party)
