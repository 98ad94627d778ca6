// Time by the user's node.
#pragma once

#include <vector>

#include "core/trace/recorder.h"

namespace graphrun {

/// One entry for each node that ran, with all its kernels added up, and one for each copy between devices.
/// The longest first. `flops` is for all the calls. Loops and branches are left out: their time is that
/// of the nodes in them.
std::vector<Site> profile_of(const Recording& recording);

}  // namespace graphrun
