# libweft-lapack.so, which libweft loads when Shampoo or SOAP needs a decomposition.
#
# It holds a private copy of a serial OpenBLAS and exports none of it. So it starts no threads, its
# results depend on no thread count, and it neither uses nor disturbs the BLAS of a host such as
# numpy. Shared libraries cannot promise that: the loader gives whichever of a name came first.
option(WEFT_LAPACK "Build the LAPACK module if LAPACKE is found" ON)
if(NOT WEFT_LAPACK)
  return()
endif()
find_library(WEFT_LAPACKE_ARCHIVE liblapacke.a)
find_file(WEFT_SERIAL_OPENBLAS_ARCHIVE openblas-serial/libopenblas.a
  PATHS /usr/lib/${CMAKE_LIBRARY_ARCHITECTURE} NO_DEFAULT_PATH
  DOC "A libopenblas.a built with USE_THREAD=0")
find_library(WEFT_FORTRAN_RUNTIME NAMES libgfortran.so.5 gfortran)
pkg_check_modules(LAPACKE QUIET IMPORTED_TARGET lapacke)

if(NOT LAPACKE_FOUND)
  message(WARNING "No LAPACKE was found, so this Weft will lack the optimizers shampoo and soap.")
  return()
endif()

add_library(weft-lapack MODULE src/optim/lapack/module.c)
target_include_directories(weft-lapack PRIVATE src ${LAPACKE_INCLUDE_DIRS})
target_link_libraries(weft-lapack PRIVATE Threads::Threads m)
set_target_properties(weft-lapack PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
add_dependencies(weft_internal weft-lapack)

if(WEFT_LAPACKE_ARCHIVE AND WEFT_SERIAL_OPENBLAS_ARCHIVE AND WEFT_FORTRAN_RUNTIME)
  target_compile_definitions(weft-lapack PRIVATE WF_PRIVATE_OPENBLAS)
  target_link_libraries(weft-lapack PRIVATE
    ${WEFT_LAPACKE_ARCHIVE} ${WEFT_SERIAL_OPENBLAS_ARCHIVE} ${WEFT_FORTRAN_RUNTIME} m)
  target_link_options(weft-lapack PRIVATE
    LINKER:--exclude-libs,ALL,--wrap=blas_memory_alloc,--wrap=blas_memory_free)
else()
  message(WARNING "No static serial OpenBLAS was found, so shampoo and soap will call the "
    "system's LAPACKE, one call at a time. Their results may depend on its number of threads.")
  target_link_libraries(weft-lapack PRIVATE PkgConfig::LAPACKE)
endif()
