// Lowers a model whose nodes are in order and have no subgraphs, so that operators can be tested alone.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "core/ir/graph.h"
#include "core/model/model.h"

namespace graphrun::test {

/// How the lowering sees an input.
enum class Feed : uint8_t {
  declared,  ///< A parameter, whose named dimensions are symbolic.
  symbolic,  ///< A parameter, all of whose dimensions are symbolic.
  constant,
};

using Inputs = std::map<std::string, Tensor>;

struct Lowered {
  Program program;
  std::vector<Tensor> parameters;

  std::vector<Tensor> run() const;

  /// The primitives that the results need, such as "Input Constant Broadcast add".
  std::string structure() const;
};

Lowered lower(const Model& model, const Inputs& inputs, Feed feed = Feed::declared);

}  // namespace graphrun::test
