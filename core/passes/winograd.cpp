#include <algorithm>

#include "core/base/checked.h"
#include "core/base/text.h"
#include "core/passes/known_weights.h"
#include "core/passes/passes.h"

namespace graphrun {
namespace {

/// Times, in units of one multiply-add.
struct Estimator {
  /// Reading a weight from memory takes as long as using it this many times.
  static constexpr double fetch = 14;
  /// For each element of each plane, into it or out of it.
  static constexpr double transform = 8;
  static constexpr int64_t widest_vector = 16;

  Shape weights;
  Shape result;

  double channels(int axis) const { return static_cast<double>(round_up(weights[axis], widest_vector)); }
  double product(double rows) const {
    return channels(0) * static_cast<double>(weights[1]) * std::max(rows, fetch);
  }
  double direct() const { return 9 * product(static_cast<double>(result[0] * result[2] * result[3])); }

  double winograd(int tile) const {
    const auto tiles = static_cast<double>(result[0] * ceil_div(result[2], tile) * ceil_div(result[3], tile));
    return planes(tile) * (product(tiles) + tiles * transform * (channels(0) + channels(1)));
  }

  static double planes(int tile) { return (tile + 2) * (tile + 2); }
};

void choose_tile(const Graph& graph, const Node& node, Conv& conv, DecisionLog& log) {
  const Estimator times{graph.type(node.inputs[1]).shape(), graph.type(node.outputs[0]).shape()};
  const Shape& weights = times.weights;
  if (weights.size() != 4 || weights[2] != 3 || weights[3] != 3 || conv.groups != 1 ||
      conv.window.strides != Shape{1, 1} || conv.window.dilations != Shape{1, 1} ||
      graph.type(node.inputs[0]).count() == 0 || element_count(times.result) == 0) {
    return;
  }
  if (!stays_constant(graph, node.inputs[1]))
    return log.note(node.origin, "direct", "weights-change",
                    "its weights would be transformed on every step");
  const int tile = times.winograd(4) < times.winograd(2) ? 4 : 2;
  const double share = times.winograd(tile) / times.direct();
  // A small gain is not worth the memory, or the rounding.
  constexpr double worthwhile = 0.85;
  if (share > worthwhile) {
    return log.note(
        node.origin, "direct", "no-gain",
        "with so few channels or places, Winograd's method is estimated at {:.0f}% of the direct time",
        100 * share);
  }
  conv.winograd_tile = tile;
  const auto growth =
      static_cast<double>(graph.type(node.inputs[1]).byte_size()) * (Estimator::planes(tile) / 9 - 1);
  log.note(node.origin, "winograd", "fewer-products",
           "tiles of {0}x{0} are estimated at {1:.0f}% of the direct time; its weights take {2} more", tile,
           100 * share, format_bytes(static_cast<int64_t>(growth)));
}

}  // namespace

void choose_winograd(Program& program, const PassContext& context) {
  for_each_graph(program, [&](Graph& graph) {
    for (Node& node : graph.nodes) {
      auto* conv = std::get_if<Conv>(&node.primitive);
      // The quantised operators use float32 convolutions too, and count on their being exact.
      if (conv != nullptr && program.origins[node.origin].op == "Conv" &&
          !context.devices[node.device].asynchronous && graph.type(node.inputs[0]).dtype == DType::float32) {
        choose_tile(graph, node, *conv, context.log);
      }
    }
  });
}

}  // namespace graphrun
