find_package(Catch2 3 REQUIRED)

# graphrun_test(FOLDER <libraries>): the program and ctest entry test_NAME, from the sources in FOLDER.
function(graphrun_test folder)
  cmake_path(GET folder FILENAME name)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  if(NOT sources)
    return()
  endif()
  add_executable(test_${name} ${sources})
  target_link_libraries(test_${name} PRIVATE Catch2::Catch2WithMain ${ARGN})
  target_compile_definitions(test_${name} PRIVATE GRAPHRUN_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  # Tests spend their time in the libraries, so they are compiled for a quick build.
  target_compile_options(test_${name} PRIVATE -O0)
  add_test(NAME ${name} COMMAND test_${name} --rng-seed 1)
  if(GRAPHRUN_ONNX_CASES)
    set_tests_properties(${name} PROPERTIES ENVIRONMENT "GRAPHRUN_ONNX_CASES=${GRAPHRUN_ONNX_CASES}")
  endif()
endfunction()

# What several of the programs share.
add_library(test_tensors STATIC support/close.cpp support/dice.cpp)
target_link_libraries(test_tensors PUBLIC graphrun_ir Catch2::Catch2)
add_library(test_graphs STATIC support/random_graph.cpp support/sketch.cpp support/thread_ranks.cpp support/trial.cpp)
target_link_libraries(test_graphs PUBLIC test_tensors graphrun_engine graphrun_sim graphrun_cuda)
target_compile_options(test_graphs PRIVATE -O0)

graphrun_test(unit/base graphrun_tensor)
graphrun_test(unit/formats graphrun_formats)
graphrun_test(unit/ir graphrun_ir)
graphrun_test(unit/ops graphrun_ops graphrun_formats)
graphrun_test(conformance/devices test_tensors graphrun_sim graphrun_cuda hwy::hwy)
graphrun_test(unit/exec graphrun_exec)
graphrun_test(unit/planner test_graphs)
graphrun_test(unit/engine test_graphs)

if(GRAPHRUN_HAS_CUDA)
  add_subdirectory(cuda)
endif()

# The command line's tests are in Python, one ctest entry for each file.
if(GRAPHRUN_PYTHON)
  file(GLOB scripts CONFIGURE_DEPENDS cli/test_*.py)
  foreach(script IN LISTS scripts)
    cmake_path(GET script STEM stem)
    string(REPLACE "test_" "cli_" name ${stem})
    add_test(NAME ${name} COMMAND ${GRAPHRUN_PYTHON} -m pytest -q -rs ${script} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
    set_tests_properties(${name} PROPERTIES ENVIRONMENT
      "GRAPHRUN=$<TARGET_FILE:graphrun>;GRAPHRUN_VERIFY=1;GRAPHRUN_ONNX_CASES=${GRAPHRUN_ONNX_CASES}")
  endforeach()
else()
  message(STATUS "The command line's tests are left out: set GRAPHRUN_PYTHON to a Python that has pytest")
endif()

if(GRAPHRUN_BROWSER_PYTHON)
  add_test(NAME browser COMMAND ${GRAPHRUN_BROWSER_PYTHON} -m pytest -q -rs tests/browser WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(browser PROPERTIES ENVIRONMENT "GRAPHRUN=$<TARGET_FILE:graphrun>")
endif()
