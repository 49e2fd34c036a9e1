# libweft-mpi.so, which libweft loads when it has other ranks to talk to. Without an MPI, Weft is
# built without it. -DMPI_C_COMPILER=mpicc.mpich chooses among several.
target_link_libraries(weft_internal PUBLIC ${CMAKE_DL_LIBS})
target_link_libraries(weft PRIVATE ${CMAKE_DL_LIBS})

option(WEFT_MPI "Build the MPI module if an MPI is found" ON)
if(NOT WEFT_MPI)
  return()
endif()
find_package(MPI 3 COMPONENTS C)
if(MPI_C_FOUND)
  add_library(weft-mpi MODULE src/spmd/mpi/module.c)
  target_include_directories(weft-mpi PRIVATE src)
  target_link_libraries(weft-mpi PRIVATE MPI::MPI_C)
  # A cluster's MPI is seldom where the loader looks.
  set_target_properties(weft-mpi PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  add_dependencies(weft_internal weft-mpi)
else()
  message(WARNING "No MPI was found, so this Weft will run as one process only.")
endif()
