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
target_link_options(engine_allocation PRIVATE LINKER:--wrap=malloc,--wrap=calloc,--wrap=realloc)

if(TARGET weft-mpi)
  add_executable(spmd_host spmd/host/main.c)
  target_link_libraries(spmd_host PRIVATE weft MPI::MPI_C)
  set_target_properties(spmd_host PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/tests)
  add_dependencies(tests_spmd spmd_host)
endif()
