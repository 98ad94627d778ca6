// Ranks that are threads of one process, and as strict as MPI may be: nothing is buffered, so a send is done
// only once it has been received, and a collective only once every member has started it.
#pragma once

#include <functional>

#include "core/exec/ranks.h"

namespace graphrun::testing {

/// Calls `body` on a thread for each rank, and throws the first error of any. Abandoning ends the process.
void on_ranks(int size, const std::function<void(Ranks&)>& body);

}  // namespace graphrun::testing
