# libweft-cuda.so, which libweft loads where there is a GPU. Without nvcc, Weft is built without it.
option(WEFT_CUDA "Build the GPU module if nvcc is found" ON)
set(WEFT_CUDA_ARCHITECTURES "80-real;90" CACHE STRING "Machine code for each, and PTX unless it ends in -real")

if(NOT WEFT_CUDA)
  return()
endif()
find_package(CUDAToolkit 12 QUIET)
if(NOT CUDAToolkit_FOUND OR NOT TARGET CUDA::cublasLt)
  message(STATUS "No CUDA toolkit of version 12 or later was found, so this Weft will use the CPU.")
  return()
endif()

file(GLOB cuda_host_sources CONFIGURE_DEPENDS src/backend/cuda/host/*.c)
file(GLOB cuda_kernel_sources CONFIGURE_DEPENDS src/backend/cuda/kernels/*.cu)

# The host's side is the same objects on a GPU and under the test harness.
add_library(cuda_host OBJECT ${cuda_host_sources} src/backend/adamw_factors.c src/base/memory.c)
target_include_directories(cuda_host PUBLIC include src)
target_include_directories(cuda_host SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
target_compile_definitions(cuda_host PRIVATE WF_VERSION="${PROJECT_VERSION}")

# Sanitizers see the kernels under the harness; nvcc has nothing to add to such a build.
if(WEFT_SANITIZE)
  return()
endif()

set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
set(CMAKE_CUDA_ARCHITECTURES ${WEFT_CUDA_ARCHITECTURES})
enable_language(CUDA)

add_library(cuda_compiled OBJECT ${cuda_kernel_sources})
target_include_directories(cuda_compiled PRIVATE src)
set_target_properties(cuda_compiled PROPERTIES
  CUDA_STANDARD 17 CUDA_VISIBILITY_PRESET hidden COMPILE_OPTIONS "")
# As on the CPU, what would be denormal is 0.
target_compile_options(cuda_compiled PRIVATE --ftz=true
  -Xptxas=--warn-on-spills,--warn-on-local-memory-usage -Xcompiler=-fno-exceptions,-fno-threadsafe-statics
  $<$<BOOL:${WEFT_WERROR}>:--Werror=all-warnings>)

add_library(weft-cuda MODULE)
target_link_libraries(weft-cuda PRIVATE cuda_host cuda_compiled CUDA::cudart_static CUDA::cublasLt ${CMAKE_DL_LIBS} m)
target_link_options(weft-cuda PRIVATE LINKER:--no-undefined LINKER:--exclude-libs,ALL)
set_target_properties(weft-cuda PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
add_dependencies(weft weft-cuda)
