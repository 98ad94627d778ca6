# The CPU's inner loops are compiled for AVX-512, AVX2 and the baseline, and chosen at run time.

file(GLOB simd_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/devices/cpu/simd/*.cpp)
# The other targets would add to the build time and not to the speed; SVE's vectors cannot be array elements.
set(unused_targets "HWY_SSSE3|HWY_SSE4|HWY_AVX3_ZEN4|HWY_AVX3_SPR|HWY_AVX10_2|HWY_ALL_SVE")
target_compile_definitions(graphrun_cpu PRIVATE "HWY_DISABLED_TARGETS=(${unused_targets}|HWY_AVX3_DL)")

if(GRAPHRUN_SANITIZE)
  # The baseline's loops touch the same bytes as the others'.
  target_compile_definitions(graphrun_cpu PRIVATE HWY_COMPILE_ONLY_STATIC)
elseif(NOT CMAKE_BUILD_TYPE STREQUAL "Debug")
  set(simd_options -O3)
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    list(APPEND simd_options -mprefer-vector-width=512)
  endif()
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    # Vectorising or unrolling each loop's remainder multiplies the code for little gain, and jamming two
    # rows into one loop keeps that loop from being vectorised.
    list(APPEND simd_options
      --param=vect-epilogues-nomask=0 --param=max-completely-peel-times=6 -fno-loop-unroll-and-jam)
  endif()
  set_source_files_properties(${simd_sources} PROPERTIES COMPILE_OPTIONS "${simd_options}")
  # These are unrolled by hand. -O3 would copy their loops for each combination of the epilogue's branches.
  list(FILTER simd_sources INCLUDE REGEX "/(attention|block_weight|depthwise|dot|elimination|epilogue|product|quantize|quantized_.*|wide_product|winograd)_loops.cpp$")
  set_source_files_properties(${simd_sources} PROPERTIES COMPILE_OPTIONS "")
endif()
