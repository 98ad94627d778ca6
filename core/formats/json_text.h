// Turns JSON as people and their editors save it into the strict UTF-8 text that the parser takes.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace graphrun {

struct StrictJson {
  /// A bare NaN or Infinity, as Python writes them. The text has a floating-point zero there.
  struct NonFinite {
    size_t offset;
    double value;
  };

  std::string text;  ///< Comments and trailing commas are blanked, so lines and columns still hold.
  std::vector<NonFinite> non_finite;
};

StrictJson make_strict(std::string_view contents);

}  // namespace graphrun
