cmake_minimum_required(VERSION 3.20)
project(weft VERSION 0.1.0 LANGUAGES C DESCRIPTION "An engine that trains language models")

option(WEFT_TESTS "Build the tests" OFF)
option(WEFT_WERROR "Treat warnings as errors" OFF)
set(WEFT_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/lib)

include(cmake/Flags.cmake)

find_package(OpenMP REQUIRED)
find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(DEPENDENCIES REQUIRED IMPORTED_TARGET
  jansson yaml-0.1 libpcre2-8 libutf8proc libxxhash zlib libzstd libcurl libcrypto
  libmicrohttpd)

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS src/*.c)
list(FILTER library_sources EXCLUDE REGEX "/src/cli/[^/]*$|/src/spmd/mpi/module.c$|/src/optim/lapack/|/src/backend/cuda/host/")

# Only these two files may use wide vectors: the library picks among them at run time.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64")
  set_source_files_properties(src/backend/cpu/isa/avx512.c PROPERTIES COMPILE_OPTIONS "-mavx512f;-mfma")
  set_source_files_properties(src/backend/cpu/isa/avx2.c PROPERTIES COMPILE_OPTIONS "-mavx2;-mfma")
endif()

# Tests link this archive, to reach inside. Everything else links the shared library.
add_library(weft_internal STATIC ${library_sources})
include(cmake/Page.cmake)
weft_embed_page(weft_internal)
target_include_directories(weft_internal PUBLIC include src)
target_compile_definitions(weft_internal PRIVATE WF_VERSION="${PROJECT_VERSION}")
target_link_libraries(weft_internal PUBLIC PkgConfig::DEPENDENCIES OpenMP::OpenMP_C Threads::Threads m)

add_library(weft SHARED $<TARGET_OBJECTS:weft_internal>)
target_include_directories(weft PUBLIC include)
target_link_libraries(weft PRIVATE PkgConfig::DEPENDENCIES OpenMP::OpenMP_C Threads::Threads m)
target_link_options(weft PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map)
set_target_properties(weft PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})

include(cmake/Mpi.cmake)
include(cmake/Lapack.cmake)
include(cmake/Cuda.cmake)
set(modules weft-mpi weft-lapack weft-cuda)
foreach(module IN LISTS modules)
  if(NOT TARGET ${module}) # one left by an earlier build would still be loaded
    file(REMOVE ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/lib${module}.so)
  endif()
endforeach()

# The command sees only the public headers and the shared library.
file(GLOB command_sources CONFIGURE_DEPENDS src/cli/*.c)
add_executable(weft_command ${command_sources})
target_link_libraries(weft_command PRIVATE weft Threads::Threads m)
set_target_properties(weft_command PROPERTIES OUTPUT_NAME weft)

add_executable(bench_collectives EXCLUDE_FROM_ALL bench/collectives.c)
target_link_libraries(bench_collectives PRIVATE weft_internal)
add_executable(bench_kernels EXCLUDE_FROM_ALL bench/kernels.c)
target_link_libraries(bench_kernels PRIVATE weft_internal)

include(cmake/Install.cmake)

# The tokenizer's reference tests build and load this.
add_library(tokenizer_probe MODULE EXCLUDE_FROM_ALL tests/reference/tokenizer_probe.c)
target_link_libraries(tokenizer_probe PRIVATE weft_internal)

# And the optimizers', this.
add_library(optimizer_probe MODULE EXCLUDE_FROM_ALL
  tests/reference/optimizer_probe.c tests/optim/rig.c)
target_include_directories(optimizer_probe PRIVATE tests)
target_link_libraries(optimizer_probe PRIVATE weft_internal)

if(WEFT_TESTS)
  enable_testing()
  add_subdirectory(examples)
  add_subdirectory(tests)
endif()
