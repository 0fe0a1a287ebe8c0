# cmake --install, and the targets "package" (a .deb), "tarball" and "rpm".
find_package(Python 3.8 REQUIRED COMPONENTS Interpreter)
set(reference ${CMAKE_CURRENT_BINARY_DIR}/reference)
add_custom_command(
  OUTPUT ${reference}/commands.md
  COMMAND ${Python_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/reference.py $<TARGET_FILE_DIR:npud>
          ${reference} -- ${CMAKE_CROSSCOMPILING_EMULATOR}
  DEPENDS npud npuctl reference.py)
if(NOT NPUD_SANITIZE)
  add_custom_target(reference ALL DEPENDS ${reference}/commands.md)
endif()

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME npud)
set(systemd ${PROJECT_SOURCE_DIR}/systemd)
install(TARGETS npud npuctl DESTINATION bin)
install(FILES ${systemd}/npud.service DESTINATION lib/systemd/system)
install(FILES ${systemd}/sysusers.conf DESTINATION lib/sysusers.d RENAME npud.conf)
install(FILES ${systemd}/npud.conf ${systemd}/as-job-user.conf DESTINATION share/npud)
install(FILES ${reference}/npuctl.1.gz DESTINATION share/man/man1)
install(FILES ${reference}/npud.8.gz DESTINATION share/man/man8)
foreach(program IN ITEMS npuctl npud)
  install(FILES ${reference}/${program}.bash DESTINATION share/bash-completion/completions
          RENAME ${program})
  install(FILES ${reference}/${program}.zsh DESTINATION share/zsh/vendor-completions
          RENAME _${program})
endforeach()
install(FILES debian/copyright DESTINATION share/doc/npud)
file(STRINGS libraries.txt libraries)
foreach(library IN LISTS libraries)
  set(notice ${CMAKE_SYSROOT}/usr/share/doc/${library}/copyright)
  install(FILES ${notice} DESTINATION share/doc/npud/third-party RENAME ${library} OPTIONAL)
endforeach()
# Only a package manager may write there, since it keeps what a site has changed.
install(FILES ${systemd}/npud.conf DESTINATION /etc/npud COMPONENT settings EXCLUDE_FROM_ALL)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "npud <npud@example.invalid>" CACHE STRING "The package's maintainer")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "on-demand profiling for running AI jobs")
set(CPACK_PACKAGE_DESCRIPTION "The daemon npud and its client npuctl capture the same steps on every rank
of a PyTorch or MindSpore job, on Ascend NPUs and elsewhere.")
set(CPACK_STRIP_FILES ON)
set(CPACK_COMPONENTS_ALL npud settings)
set(CPACK_COMPONENTS_GROUPING ALL_COMPONENTS_IN_ONE)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION admin)
set(CPACK_DEBIAN_PACKAGE_DEPENDS "init-system-helpers (>= 1.54), passwd")
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA conffiles postinst postrm prerm)
list(TRANSFORM CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/debian/)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ
    GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
include(CPack)

add_custom_target(
  tarball
  COMMAND ${CMAKE_COMMAND} -DBUILD=${PROJECT_BINARY_DIR} -DSYSROOT=${CMAKE_SYSROOT}
          -DNAME=npud-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR}
          -DTRIPLET=${CMAKE_LIBRARY_ARCHITECTURE} -DCMAKE_OBJDUMP=${CMAKE_OBJDUMP}
          -P ${CMAKE_CURRENT_SOURCE_DIR}/tarball.cmake
  DEPENDS ${reference}/commands.md)

# The RPM has the tarball's files, so it needs none of the host's libraries.
add_custom_target(
  rpm
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/rpm/build.sh
          ${PROJECT_BINARY_DIR}/npud-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR}.tar.gz
          ${PROJECT_VERSION} ${CMAKE_SYSTEM_PROCESSOR} ${PROJECT_BINARY_DIR})
add_dependencies(rpm tarball)
