// The graph's inputs: their shapes, which bind the symbolic dimensions, and their values.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "core/base/decision.h"
#include "core/formats/files.h"
#include "core/ir/graph.h"

namespace graphrun {

struct GivenInput {
  std::string name;
  LoadedValue value;
  std::string source;  ///< The file's name, or "literal".
};

struct BoundInput {
  std::string name;
  Type type;
  std::string source;                  ///< As given, or "default" or "generated".
  Tensor value;                        ///< If it is generated: absent until it is first asked for.
  std::optional<int64_t> index_bound;  ///< If it indexes tables: the length of the shortest.
};

/// A symbol that nothing bound, which was therefore taken as 1.
struct AssumedDim {
  std::string name;
  bool leading = true;  ///< It is only ever an input's first dimension.
};

class Inputs {
 public:
  /// Refuses a name that matches nothing, and a value that does not fit its input.
  Inputs(const Model& model, const std::vector<GivenInput>& given, const std::map<std::string, int64_t>& dims,
         uint64_t seed, DecisionLog& log);

  const std::vector<BoundInput>& all() const { return inputs_; }
  const std::vector<AssumedDim>& assumed() const { return assumed_; }

  /// Generates it if it must: floats are normal, a mask is all ones, and indices lie within their bound.
  const Tensor& value(size_t index);

  void bound_index(size_t index, int64_t bound);

 private:
  std::vector<BoundInput> inputs_;
  std::vector<AssumedDim> assumed_;
  uint64_t seed_;
};

/// `value` as `dtype`, where no element changes, or from float64 to float32, which sets `rounded`.
Tensor convert_losslessly(const LoadedValue& value, DType dtype, bool& rounded);

/// For each parameter of `graph` that is an index, in it or its regions: the length of the shortest table.
std::map<int, int64_t> index_bounds(const Program& program, const Graph& graph);

}  // namespace graphrun
