// The Scan of opset 8, whose inputs have a batch axis, written in terms of the Scan of later opsets.
#pragma once

#include "core/model/model.h"

namespace graphrun {

/// Rewrites each such Scan as a Scan over the batch, around a Scan named NAME/row over one sequence.
Model without_batched_scans(Model model);

}  // namespace graphrun
