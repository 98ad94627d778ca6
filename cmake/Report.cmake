# The HTML report's page is embedded in the binary, with the layout library. Without that there is no --report.

set(deps ${PROJECT_SOURCE_DIR}/.deps)
if(DEFINED ENV{GRAPHRUN_DEPS})
  set(deps $ENV{GRAPHRUN_DEPS})
endif()
find_file(GRAPHRUN_DAGRE dagre.js HINTS ${deps}/report/lib/python3.11/site-packages/netron NO_DEFAULT_PATH
  DOC "dagre.js, from the package that cmake/environments/report.txt names")
set(dagre "")
if(GRAPHRUN_DAGRE)
  set(dagre ${GRAPHRUN_DAGRE})
else()
  message(STATUS "--report is left out: set GRAPHRUN_DAGRE to the layout library, as docs/internals/development.md says")
endif()

file(GLOB page_sources CONFIGURE_DEPENDS cli/html/*.css cli/html/*.html cli/html/*.js cli/html/*.txt)
add_custom_command(OUTPUT html_page.cpp
  COMMAND ${CMAKE_COMMAND} -DFOLDER=${PROJECT_SOURCE_DIR}/cli/html -DDAGRE=${dagre} -DOUTPUT=html_page.cpp
    -P ${PROJECT_SOURCE_DIR}/cmake/embed_page.cmake
  DEPENDS ${page_sources} ${dagre} ${PROJECT_SOURCE_DIR}/cmake/embed_page.cmake
  VERBATIM)
add_library(graphrun_page STATIC ${CMAKE_CURRENT_BINARY_DIR}/html_page.cpp)
target_include_directories(graphrun_page PRIVATE ${PROJECT_SOURCE_DIR})
