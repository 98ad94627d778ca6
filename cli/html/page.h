// cmake/embed_page.cmake puts the report's page together from cli/html.
#pragma once

#include <string_view>

namespace graphrun::cli {

// These return the text before and after the run's data, or nothing in a build without the layout library.
std::string_view page_head();
std::string_view page_tail();

}  // namespace graphrun::cli
