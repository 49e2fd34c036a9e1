# What `cmake --install` gives; docs/install.md lists it. Its parts find one another by relative
# paths, so it can move. The Python wheel holds the same tree inside its package, which looks in
# bin/ and lib/.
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
foreach(module IN LISTS modules)
  if(TARGET ${module})
    install(TARGETS ${module} LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
  endif()
endforeach()
install(DIRECTORY include/weft TYPE INCLUDE)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/weft)
write_basic_package_version_file(weft-config-version.cmake COMPATIBILITY SameMajorVersion)
install(EXPORT weft NAMESPACE weft:: FILE weft-config.cmake DESTINATION ${package_folder})
install(FILES ${PROJECT_BINARY_DIR}/weft-config-version.cmake DESTINATION ${package_folder})

file(RELATIVE_PATH pkgconfig_to_prefix ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
string(REGEX REPLACE "/$" "" pkgconfig_to_prefix ${pkgconfig_to_prefix})
cmake_path(APPEND pkgconfig_libdir "\${prefix}" ${CMAKE_INSTALL_LIBDIR})
cmake_path(APPEND pkgconfig_includedir "\${prefix}" ${CMAKE_INSTALL_INCLUDEDIR})
configure_file(cmake/weft.pc.in weft.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/weft.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

# man and the shells look beside a command's bin/, which for a wheel is the environment's.
if(SKBUILD)
  set(share ${SKBUILD_DATA_DIR}/share)
  set(manuals ${share}/man)
else()
  set(share ${CMAKE_INSTALL_DATADIR})
  set(manuals ${CMAKE_INSTALL_MANDIR})
  install(FILES LICENSE TYPE DOC)
endif()
install(FILES share/completion/weft.bash DESTINATION ${share}/bash-completion/completions RENAME weft)
install(FILES share/completion/weft.zsh DESTINATION ${share}/zsh/site-functions RENAME _weft)
install(FILES share/completion/weft.fish DESTINATION ${share}/fish/vendor_completions.d)

# The command writes its own page. That waits for the install, so that building never runs it.
if(CMAKE_CROSSCOMPILING)
  message(STATUS "The manual page will not be installed; `weft --man` prints it on the target.")
else()
  set(page ${PROJECT_BINARY_DIR}/weft.1)
  install(CODE "
    file(REMOVE [[${page}]]) # which may be root's
    execute_process(COMMAND [[$<TARGET_FILE:weft_command>]] --man OUTPUT_FILE [[${page}]]
      COMMAND_ERROR_IS_FATAL ANY)")
  install(FILES ${page} DESTINATION ${manuals}/man1)
endif()
