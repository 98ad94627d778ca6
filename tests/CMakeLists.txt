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
endfunction()

graphrun_test(unit/base graphrun_tensor)
graphrun_test(unit/formats graphrun_formats)
graphrun_test(unit/ir graphrun_ir)
graphrun_test(unit/ops graphrun_ops graphrun_formats)
graphrun_test(conformance/devices graphrun_sim hwy::hwy)
