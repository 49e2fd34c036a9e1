pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)
include(${PROJECT_SOURCE_DIR}/cmake/Tests.cmake)

file(GLOB folders CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */test_*.c)
list(TRANSFORM folders REPLACE "/.*" "")
list(REMOVE_DUPLICATES folders)
foreach(folder IN LISTS folders)
  weft_add_tests(${CMAKE_CURRENT_SOURCE_DIR} ${folder} PkgConfig::CMOCKA)
endforeach()

target_link_libraries(cuda_helpers PUBLIC backend_helpers)
include(${PROJECT_SOURCE_DIR}/cmake/CudaHarness.cmake)

target_compile_definitions(config_reference PRIVATE
  SETTINGS_PAGE="${PROJECT_SOURCE_DIR}/docs/settings.md")
target_link_libraries(optim_blocks PRIVATE spmd_helpers)

# These programs' calls go through support/injection.c.
set(injected malloc calloc realloc realpath free mmap64 munmap
  open64 write pwrite64 fsync ftruncate64 posix_fallocate64 mkdir symlink rename renameat2)
list(TRANSFORM injected PREPEND LINKER:--wrap=)
foreach(program engine_allocation faults_failures faults_kills faults_long_run)
  target_link_options(${program} PRIVATE ${injected})
endforeach()
set_tests_properties(faults_failures PROPERTIES TIMEOUT 3600) # as a soak

if(TARGET weft-mpi)
  add_executable(spmd_host spmd/host/main.c)
  target_link_libraries(spmd_host PRIVATE weft MPI::MPI_C)
  set_target_properties(spmd_host PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/tests)
  add_dependencies(tests_spmd spmd_host)
endif()

target_compile_definitions(fuzz_replay PRIVATE FUZZ_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}/fuzz")
add_executable(fuzzer EXCLUDE_FROM_ALL fuzz/libfuzzer/main.c)
target_link_libraries(fuzzer PRIVATE fuzz_helpers)
option(WEFT_FUZZ "Prepare the library for the program fuzzer, which needs clang" OFF)
if(WEFT_FUZZ)
  # Coverage of the arithmetic would only slow the search and mislead it.
  set(guided ${library_sources})
  list(FILTER guided EXCLUDE REGEX "/src/(backend|graph|optim|spmd)/")
  set_property(SOURCE ${guided} TARGET_DIRECTORY weft_internal
    APPEND PROPERTY COMPILE_OPTIONS -fsanitize=fuzzer-no-link)
  target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
endif()
