# The program knows nothing of MPI. Only the module does, and it is built if GRAPHRUN_MPI_ROOT or GRAPHRUN_MPI asks.

set(GRAPHRUN_MPI_ROOT "" CACHE PATH "An MPI's prefix, with include/mpi.h and lib/libmpi.so")
option(GRAPHRUN_MPI "Build the MPI module with the MPI that CMake finds" OFF)

get_target_property(sources graphrun_mpi SOURCES)
list(FILTER sources EXCLUDE REGEX "/devices/mpi/module/")
set_target_properties(graphrun_mpi PROPERTIES SOURCES "${sources}")

if(GRAPHRUN_MPI_ROOT)
  # FindMPI would run the prefix's compiler wrapper, which may name a compiler that is not here.
  add_library(graphrun_mpi_library INTERFACE)
  target_include_directories(graphrun_mpi_library SYSTEM INTERFACE ${GRAPHRUN_MPI_ROOT}/include)
  target_link_libraries(graphrun_mpi_library INTERFACE ${GRAPHRUN_MPI_ROOT}/lib/libmpi.so)
  target_compile_definitions(graphrun_mpi_library INTERFACE MPICH_SKIP_MPICXX OMPI_SKIP_MPICXX)
elseif(GRAPHRUN_MPI)
  set(MPI_CXX_SKIP_MPICXX ON)
  find_package(MPI 3.0 REQUIRED COMPONENTS CXX)
  add_library(graphrun_mpi_library ALIAS MPI::MPI_CXX)
else()
  return()
endif()

add_library(graphrun-mpi MODULE devices/mpi/module/module.cpp)
target_include_directories(graphrun-mpi PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_options(graphrun-mpi PRIVATE ${GRAPHRUN_WARNINGS})
target_link_libraries(graphrun-mpi PRIVATE graphrun_mpi_library)

add_executable(ping_pong EXCLUDE_FROM_ALL bench/ranks/ping_pong.cpp)
target_link_libraries(ping_pong PRIVATE graphrun_base graphrun_mpi_library)
