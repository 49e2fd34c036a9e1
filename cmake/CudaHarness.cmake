# The GPU module for tests on the host: its own sources, with stand-ins for CUDA. It is never installed.
if(NOT TARGET cuda_host OR NOT CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  return()
endif()
enable_language(CXX)

set(harness ${PROJECT_SOURCE_DIR}/tests/cuda/harness)
file(GLOB harness_sources CONFIGURE_DEPENDS ${harness}/*.c)
find_file(NCCL_HEADER nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
if(NOT NCCL_HEADER)
  list(REMOVE_ITEM harness_sources ${harness}/nccl.c)
endif()
set(harness_kernels)
foreach(source IN LISTS cuda_kernel_sources)
  get_filename_component(name ${source} NAME_WE)
  file(CONFIGURE OUTPUT harness/${name}.cpp CONTENT "#include \"backend/cuda/kernels/${name}.cu\"\n")
  list(APPEND harness_kernels ${CMAKE_CURRENT_BINARY_DIR}/harness/${name}.cpp)
endforeach()

add_library(cuda_harness MODULE ${harness_sources} ${harness_kernels} ${PROJECT_SOURCE_DIR}/src/io/dtype.c)
# Its hardware.cuh is found before the real one.
target_include_directories(cuda_harness BEFORE PRIVATE ${harness} ${PROJECT_SOURCE_DIR}/tests)
target_compile_options(cuda_harness PRIVATE
  "$<$<COMPILE_LANGUAGE:CXX>:-O2;-fno-exceptions;-fno-strict-aliasing;-Wno-sign-conversion>")
target_link_libraries(cuda_harness PRIVATE cuda_host OpenMP::OpenMP_C Threads::Threads m)
# With NCCL's name, it is what the module gets when it loads NCCL.
target_link_options(cuda_harness PRIVATE LINKER:-Bsymbolic,-soname,libnccl.so.2)
set_target_properties(cuda_harness PROPERTIES CXX_STANDARD 17 CXX_VISIBILITY_PRESET hidden
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/tests)

file(GLOB cuda_tests RELATIVE ${PROJECT_SOURCE_DIR}/tests/cuda ${PROJECT_SOURCE_DIR}/tests/cuda/test_*.c)
list(TRANSFORM cuda_tests REPLACE "test_(.*)\\.c" "cuda_\\1")
foreach(test IN LISTS cuda_tests)
  add_dependencies(${test} cuda_harness)
  set_property(TEST ${test} APPEND PROPERTY ENVIRONMENT WEFT_CUDA_MODULE=$<TARGET_FILE:cuda_harness>)
endforeach()
