# The CUDA back end needs only the toolkit's headers to build. NVIDIA's libraries are opened when a GPU is wanted.

option(GRAPHRUN_CUDA "Build the CUDA back end, if the toolkit's headers are found" ON)
if(GRAPHRUN_CUDA)
  find_path(GRAPHRUN_CUDA_INCLUDE_DIR cublasLt.h HINTS ${CUDAToolkit_ROOT} ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda
    PATH_SUFFIXES include targets/x86_64-linux/include)
endif()
set(GRAPHRUN_HAS_CUDA FALSE)
if(GRAPHRUN_CUDA AND EXISTS "${GRAPHRUN_CUDA_INCLUDE_DIR}/cuda.h" AND EXISTS "${GRAPHRUN_CUDA_INCLUDE_DIR}/nvrtc.h")
  file(STRINGS ${GRAPHRUN_CUDA_INCLUDE_DIR}/cuda.h GRAPHRUN_HAS_CUDA REGEX "^#define CUDA_VERSION 13[0-9][0-9][0-9]")
endif()

if(GRAPHRUN_HAS_CUDA)
  add_library(graphrun_cuda_headers INTERFACE)
  target_include_directories(graphrun_cuda_headers SYSTEM INTERFACE ${GRAPHRUN_CUDA_INCLUDE_DIR})
  # cuDNN and NCCL are optional, and their packages may put the headers elsewhere.
  foreach(header cudnn nccl)
    find_path(GRAPHRUN_${header}_DIR ${header}.h HINTS ${GRAPHRUN_CUDA_INCLUDE_DIR})
    if(GRAPHRUN_${header}_DIR)
      # Last, so that a system folder cannot hide the compiler's own headers.
      target_compile_options(graphrun_cuda_headers INTERFACE -idirafter${GRAPHRUN_${header}_DIR})
    endif()
  endforeach()
  target_link_libraries(graphrun_cuda PRIVATE graphrun_cuda_headers)
  cmake_path(GET GRAPHRUN_CUDA_INCLUDE_DIR PARENT_PATH GRAPHRUN_CUDA_ROOT)
  set_source_files_properties(devices/cuda/shared_library.cpp PROPERTIES
    COMPILE_DEFINITIONS GRAPHRUN_CUDA_ROOT="${GRAPHRUN_CUDA_ROOT}")
  set_source_files_properties(devices/cuda/no_toolkit.cpp PROPERTIES HEADER_FILE_ONLY ON)
else()
  message(STATUS "The CUDA back end is left out: it needs the headers of CUDA 13")
  set_target_properties(graphrun_cuda PROPERTIES SOURCES devices/cuda/no_toolkit.cpp)
endif()
