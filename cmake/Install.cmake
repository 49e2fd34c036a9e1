# `cmake --install` gives the command, the library, its headers and a package for find_package(weft).
# The Python wheel holds the same tree inside its package, which looks in bin/ and lib/.
if(SKBUILD)
  # A wheel has no links, so each versioned name would be another copy of the library.
  set_property(TARGET weft PROPERTY VERSION)
  set_property(TARGET weft PROPERTY SOVERSION)
endif()
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(weft_command PROPERTIES INSTALL_RPATH "$ORIGIN/${bin_to_lib}")
set_target_properties(weft PROPERTIES INTERFACE_INCLUDE_DIRECTORIES
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)

install(TARGETS weft_command)
install(TARGETS weft EXPORT weft INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
foreach(module weft-mpi weft-lapack weft-cuda)
  if(TARGET ${module})
    install(TARGETS ${module} LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
  endif()
endforeach()
install(DIRECTORY include/weft TYPE INCLUDE)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/weft)
write_basic_package_version_file(weft-config-version.cmake COMPATIBILITY SameMajorVersion)
install(EXPORT weft NAMESPACE weft:: FILE weft-config.cmake DESTINATION ${package_folder})
install(FILES ${PROJECT_BINARY_DIR}/weft-config-version.cmake DESTINATION ${package_folder})
