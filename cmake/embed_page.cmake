# Writes OUTPUT, which defines cli/html/page.h: FOLDER/page.html, with each {{FILE}} replaced by that file of
# FOLDER and {{dagre}} by DAGRE, and cut in two at {{data}}.

set(head "")
set(tail "")
if(DAGRE)
  file(READ ${FOLDER}/page.html page)
  file(GLOB parts RELATIVE ${FOLDER} ${FOLDER}/*.css ${FOLDER}/*.js ${FOLDER}/*.txt)
  foreach(part IN LISTS parts)
    file(READ ${FOLDER}/${part} text)
    string(REPLACE "{{${part}}}" "${text}" page "${page}")
  endforeach()
  file(READ ${DAGRE} text)
  string(REPLACE "{{dagre}}" "${text}" page "${page}")
  string(FIND "${page}" "{{data}}" cut)
  string(SUBSTRING "${page}" 0 ${cut} head)
  string(SUBSTRING "${page}" ${cut} -1 tail)
  string(REPLACE "{{data}}" "" tail "${tail}")
endif()

file(WRITE ${OUTPUT} "#include \"cli/html/page.h\"
std::string_view graphrun::cli::page_head() { return R\"graphrun_page(${head})graphrun_page\"; }
std::string_view graphrun::cli::page_tail() { return R\"graphrun_page(${tail})graphrun_page\"; }
")
