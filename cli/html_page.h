// The report's page, which cmake/embed_page.cmake puts together from cli/html.
#pragma once

#include <string_view>

namespace graphrun::cli {

// What comes before the run's data, and after it. They are empty in a build without the layout library.
std::string_view page_head();
std::string_view page_tail();

}  // namespace graphrun::cli
