// The list that `check` prints, which reading, the outline and lowering all add to.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/base/error.h"

namespace graphrun {

/// Adds the error unless it is listed. If the list is full, throws too_many_problems() as a PlacedError.
void list_problem(std::vector<std::string>& problems, const Error& error, std::string_view file);

Error too_many_problems();

}  // namespace graphrun
