# The back end and its tests alone, for `make test-neon`: they need no library but cmocka, so they
# cross-compile without an arm64 copy of Weft's other dependencies.
cmake_minimum_required(VERSION 3.20)
project(weft_neon LANGUAGES C)

get_filename_component(root ../.. ABSOLUTE)
include(${root}/cmake/Flags.cmake)
find_package(OpenMP REQUIRED)
find_package(Threads REQUIRED)

add_library(cmocka SHARED IMPORTED)
set_target_properties(cmocka PROPERTIES
  IMPORTED_LOCATION ${CMOCKA_PREFIX}/lib/libcmocka.so
  INTERFACE_INCLUDE_DIRECTORIES ${CMOCKA_PREFIX}/include)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${root}/src/base/*.c ${root}/src/backend/*.c)
list(FILTER sources EXCLUDE REGEX "/backend/cuda/")
foreach(name dtype file path publish) # for tests/support
  list(APPEND sources ${root}/src/io/${name}.c)
endforeach()
add_library(weft_internal STATIC ${sources})
target_include_directories(weft_internal PUBLIC ${root}/include ${root}/src)
target_compile_definitions(weft_internal PRIVATE WF_VERSION="neon")
target_link_libraries(weft_internal PUBLIC OpenMP::OpenMP_C Threads::Threads m)

enable_testing()
include(${root}/cmake/Tests.cmake)
weft_add_tests(${root}/tests backend cmocka)
