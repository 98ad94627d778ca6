// Checks a node's inputs and attributes against its row of the operator table, before any type is known.
#pragma once

#include "core/model/model.h"
#include "core/ops/table.h"

namespace graphrun::ops {

void check_signature(const Operator& op, const ModelNode& node, int opset);

}  // namespace graphrun::ops
