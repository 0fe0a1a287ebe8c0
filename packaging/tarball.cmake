# Packs the installed tree with every library that it needs, glibc and its loader too. A static
# program could not load the host's NSS modules, and so would not know its LDAP users.
cmake_minimum_required(VERSION 3.18)
set(stage ${BUILD}/tarball/${NAME})
set(private ${stage}/lib/npud)
file(REMOVE_RECURSE ${BUILD}/tarball)
execute_process(COMMAND ${CMAKE_COMMAND} --install ${BUILD} --prefix ${stage} --strip OUTPUT_QUIET
                RESULT_VARIABLE failed)
if(failed)
  message(FATAL_ERROR "cmake --install failed")
endif()

file(GET_RUNTIME_DEPENDENCIES EXECUTABLES ${stage}/bin/npud ${stage}/bin/npuctl
     RESOLVED_DEPENDENCIES_VAR libraries
     DIRECTORIES ${SYSROOT}/usr/lib/${TRIPLET} ${SYSROOT}/lib/${TRIPLET})
# Modules of an older host ask for these, which a newer glibc keeps only as stubs.
foreach(stub IN ITEMS libdl.so.2 libpthread.so.0 libresolv.so.2 librt.so.1)
  find_file(path_${stub} ${stub} PATHS ${SYSROOT}/usr/lib/${TRIPLET} ${SYSROOT}/lib/${TRIPLET}
            NO_DEFAULT_PATH)
  if(path_${stub})
    list(APPEND libraries ${path_${stub}})
  endif()
endforeach()

file(MAKE_DIRECTORY ${private}/loader)
foreach(library IN LISTS libraries)
  get_filename_component(name ${library} NAME)
  get_filename_component(file ${library} REALPATH)
  configure_file(${file} ${private}/${name} COPYONLY)
  if(name MATCHES "^ld-")
    set(loader ${name})
  endif()
endforeach()
file(GLOB notices
     ${SYSROOT}/usr/share/doc/libc6/copyright ${SYSROOT}/usr/share/doc/libstdc++6/copyright
     ${SYSROOT}/usr/share/doc/libfmt*/copyright ${SYSROOT}/usr/share/doc/libminizip*/copyright)
foreach(notice IN LISTS notices)
  get_filename_component(package ${notice} DIRECTORY)
  get_filename_component(package ${package} NAME)
  configure_file(${notice} ${stage}/share/doc/npud/third-party/${package} COPYONLY)
endforeach()

foreach(program IN ITEMS npud npuctl)
  file(RENAME ${stage}/bin/${program} ${private}/${program})
  # The process takes its name from the file that is run.
  file(CREATE_LINK ../${loader} ${private}/loader/${program} SYMBOLIC)
  configure_file(${CMAKE_CURRENT_LIST_DIR}/launcher.in ${stage}/bin/${program} @ONLY)
endforeach()
execute_process(COMMAND tar --owner=0 --group=0 --mode=go=rX -czf ${BUILD}/${NAME}.tar.gz ${NAME}
                WORKING_DIRECTORY ${BUILD}/tarball RESULT_VARIABLE failed)
if(failed)
  message(FATAL_ERROR "tar failed")
endif()
