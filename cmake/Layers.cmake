# graphrun_layer(FOLDER <link arguments>): the library graphrun_NAME, from every source in FOLDER.
function(graphrun_layer folder)
  cmake_path(GET folder FILENAME name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  add_library(graphrun_${name} STATIC ${sources})
  target_include_directories(graphrun_${name} PUBLIC ${PROJECT_SOURCE_DIR})
  target_compile_options(graphrun_${name} PRIVATE ${GRAPHRUN_WARNINGS})
  target_link_libraries(graphrun_${name} ${ARGN})
endfunction()
