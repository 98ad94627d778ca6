// Declares the two readers of graphs, and the conventions that they share.
#pragma once

#include <string>
#include <string_view>

#include "core/formats/bytes.h"
#include "core/formats/problems.h"
#include "core/formats/weights.h"
#include "core/model/model.h"

namespace graphrun {

inline constexpr int graph_format_version = 1;

// Both readers list in `problems` the errors that they can step over. Neither sets Model::file.
Model read_json_model(std::string_view text, WeightFiles& weights, Problems& problems);
Model read_onnx_model(const FileBytes& bytes, WeightFiles& weights, Problems& problems);

/// Returns the symbol that `text` names, even if it is made of digits. Text that means "any size", such as
/// "-1" or an empty string, gives the dimension a symbol of its own.
std::string input_symbol(std::string_view text, std::string_view input, size_t axis);

/// Reads a dimension of an input. A number gives a size, and any other text gives input_symbol().
ModelDim input_dim(std::string_view text, std::string_view input, size_t axis);

int checked_opset(int64_t version);

/// Refuses the path of a subgraph, such as "loop/step/", if it is too long to start all its nodes' names.
void check_path(std::string_view path);

/// Returns a stand-in for a node, an input or a weight that could not be read, so that its names resolve.
ModelNode faulty_node(std::string name, Strings outputs, int line = 0);

}  // namespace graphrun
