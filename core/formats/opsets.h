// Knows the newest opset that graphrun reads in each of ONNX's domains, and deals with a later one.
#pragma once

#include <cstdint>
#include <string_view>

#include "core/model/model.h"

namespace graphrun {

/// Sets Model::newer_opset if graphrun knows the domain but not this version of it. "" is ONNX's own domain.
void note_opset(Model& model, std::string_view domain, int64_t version);

/// Notes the opsets of the model and of its nodes, and replaces each that is too new by the newest.
void limit_opsets(Model& model);

}  // namespace graphrun
