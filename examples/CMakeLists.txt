# Built with Weft's tests, or by itself against an installed Weft.
if(NOT TARGET weft)
  cmake_minimum_required(VERSION 3.20)
  project(weft_examples LANGUAGES C)
  find_package(weft REQUIRED)
else()
  add_library(weft::weft ALIAS weft)
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
endif()

add_executable(custom_loop custom_loop.c)
target_link_libraries(custom_loop PRIVATE weft::weft m)
