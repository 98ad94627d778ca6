#include "core/planner/placement/problem.h"

#include <algorithm>
#include <set>

#include "core/base/sorted.h"
#include "core/cost/measured.h"

namespace graphrun {
namespace {

constexpr int resident = -1;

class ProblemBuilder {
 public:
  ProblemBuilder(const Program& placed, const PassContext& context, const CostTable& costs, int threads)
      : program_(placed),
        context_(context),
        devices_(context.devices),
        costs_(costs),
        threads_(threads),
        leaders_(placed.origins.size()),
        units_(placed.origins.size()),
        bound_(placed.variables.size()),
        counted_(placed.variables.size()),
        last_writes_(placed.variables.size(), resident) {}

  PlacementProblem run() {
    find_leaders();
    add_graph(program_.graph, {}, 1);
    for (const OriginId id : leaders_.ids()) {
      if (leaders_[id] && units_[leaders_[id]]) problem_.units[units_[leaders_[id]]].origins.push_back(id);
    }
    for (Unit& unit : problem_.units) {
      sort_unique(unit.producers);
      sort_unique(unit.consumers);
    }
    return std::move(problem_);
  }

 private:
  /// Names the piece that makes a value, and how often that piece runs.
  struct Source {
    int piece = resident;
    double runs = 1;
  };

  /// Origins with the same leader form a unit. The search does not place an origin that has no leader.
  void find_leaders() {
    for (const OriginId id : program_.origins.ids()) {
      const Origin& origin = program_.origins[id];
      if (!origin.pin && !origin.follows) leaders_[id] = origin.execute ? origin.execute : id;
    }
    // As in place(), a pinned node draws a variable that it uses to its own device.
    for_each_graph(program_, [&](const Graph& graph) {
      for (const Node& node : graph.nodes) {
        if (!program_.origins[node.origin].pin) continue;
        if (const auto* write = node.as<Write>()) bound_[write->variable] = true;
        for (const ValueId input : node.inputs) {
          if (const auto* read = graph.producer(input).as<Read>()) bound_[read->variable] = true;
        }
      }
    });
    for (const VariableId id : program_.variables.ids()) {
      const Variable& variable = program_.variables[id];
      if (!variable.internal && (bound_[id] || !context_.whole_program)) leaders_[variable.origin] = {};
    }
    for_each_graph(program_, [&](const Graph& graph) {
      for (const Node& node : graph.nodes) {
        const auto* write = node.as<Write>();
        if (write != nullptr && !program_.variables[write->variable].internal && leaders_[node.origin])
          leaders_[node.origin] = leaders_[program_.variables[write->variable].origin];
      }
    });
  }

  void assign_owner(Piece& piece, OriginId origin, DeviceId followed) {
    const OriginId leader = leaders_[origin];
    if (!leader) {
      if (!program_.origins[origin].follows || program_.origins[origin].pin) piece.fixed = followed;
      return;
    }
    if (!units_[leader]) {
      units_[leader] = problem_.units.add({.allowed = IdVector<DeviceId, bool>(devices_.size(), true),
                                           .work_us = IdVector<DeviceId, double>(devices_.size())});
      problem_.followed.push_back(followed);
    }
    piece.unit = units_[leader];
  }

  /// An element-wise primitive nearly always ends up in another's kernel, and costs only its arithmetic.
  void price(Piece& piece, const Graph& graph, const Node& node, double runs) {
    piece.time_us = piece.work_us = IdVector<DeviceId, double>(devices_.size());
    if (!has_kernel(graph, node) || node.is<Write>()) return;
    const bool fuses = node.is<Map>() && std::ranges::any_of(node.inputs, [&](ValueId input) {
                         return graph.producer(input).is<Map, MatMul, Conv>();
                       });
    for (const DeviceId id : devices_.ids()) {
      const DeviceSpec& device = devices_[id];
      Timing time = costs_.time_of(graph, node, device);
      if (fuses && time.alone_us > 0) {
        time = time.scaled(work_of(graph, node).simple_ops / device.rates.simple_ops_per_us /
                           estimate_us(graph, node, device.rates));
      }
      piece.time_us[id] = runs * time.on(device.asynchronous ? 1 : time.best_threads(threads_));
      piece.work_us[id] = runs * time.alone_us;
      if (!piece.unit) continue;
      Unit& unit = problem_.units[piece.unit];
      unit.work_us[id] += piece.work_us[id];
      if (device.objection(graph, node)) unit.allowed[id] = false;
    }
  }

  void connect(Piece& piece, Source source, int64_t bytes, double runs) {
    piece.inputs.push_back({source.piece, static_cast<double>(bytes), std::min(runs, source.runs)});
    const UnitId producer = problem_.pieces[source.piece].unit;
    if (!producer || !piece.unit || producer == piece.unit) return;
    problem_.units[producer].consumers.push_back(piece.unit);
    problem_.units[piece.unit].producers.push_back(producer);
  }

  void add_operands(Piece& piece, const Graph& graph, const Node& node,
                    const IdVector<NodeId, Source>& sources, double runs) {
    for (const ValueId input : node.inputs) {
      const Source source = sources[graph.values[input].producer];
      const int64_t bytes =
          std::min(graph.type(input).byte_size(), graph.type(view_source(graph, input)).byte_size());
      if (const Constant* constant = constant_behind(graph, input)) {
        if (constants_.insert(constant->value.identity()).second)
          piece.resident_bytes += constant->value.byte_size();
      } else if (!graph.producer(view_source(graph, input)).is<Read>()) {
        piece.working_bytes += bytes;
      }
      if (source.piece != resident) connect(piece, source, bytes, runs);
    }
    for (const ValueId output : node.outputs)
      piece.working_bytes += node.is<View, Read>() ? 0 : graph.type(output).byte_size();
    for (const NodeId before : node.after) {
      if (sources[before].piece != resident) connect(piece, sources[before], 0, runs);
    }
  }

  int add_piece(const Graph& graph, const Node& node, const IdVector<NodeId, Source>& sources, double runs) {
    const auto index = static_cast<int>(problem_.pieces.size());
    Piece piece;
    if (const VariableId id = accessed_by(node)) {
      const Variable& variable = program_.variables[id];
      if (!variable.internal) assign_owner(piece, variable.origin, variable.device);
      if (!counted_[id]) piece.resident_bytes = variable.byte_size();
      counted_[id] = true;
      if (node.is<Write>()) last_writes_[id] = index;
      if (node.is<Read>() && last_writes_[id] != resident)
        connect(piece, {last_writes_[id]}, variable.byte_size(), runs);
    } else if (node.is<Input, If, Loop>()) {
      piece.fixed = host;
    } else {
      assign_owner(piece, node.origin, node.device);
    }
    if (!node.is<If, Loop>()) add_operands(piece, graph, node, sources, runs);
    price(piece, graph, node, runs);
    problem_.pieces.push_back(std::move(piece));
    return index;
  }

  void add_graph(const Graph& graph, const std::vector<Source>& parameters, double runs) {
    const bool main = &graph == &program_.graph;
    const bool data_stays = context_.placement.leave_data_on_devices;
    IdVector<NodeId, Source> sources(graph.nodes.size());
    for (const NodeId id : graph.nodes.ids()) {
      const Node& node = graph.nodes[id];
      if (node.is<Constant>() || (node.is<Input>() && main && data_stays)) continue;
      if (node.is<View>() && sources[graph.values[node.inputs[0]].producer].piece == resident) continue;
      const bool passed_in = node.is<Input>() && !main;
      sources[id] = passed_in ? parameters[node.as<Input>()->index]
                              : Source{add_piece(graph, node, sources, runs), runs};
      const std::vector<RegionId> regions = regions_of(node);
      for (size_t side = 0; side < regions.size(); ++side) {
        std::vector<Source> arguments;
        for (const ValueId input : node.inputs) arguments.push_back(sources[graph.values[input].producer]);
        const double each = costs_.measured ? costs_.measured->runs_of(node, side).value_or(1) : 1;
        add_graph(program_.regions[regions[side]], arguments, runs * each);
      }
    }
    if (!main || data_stays) return;
    Piece end{.fixed = host};
    end.time_us = end.work_us = IdVector<DeviceId, double>(devices_.size());
    for (const ValueId result : graph.results) {
      const Source source = sources[graph.values[result].producer];
      if (source.piece != resident) connect(end, source, graph.type(result).byte_size(), 1);
    }
    problem_.pieces.push_back(std::move(end));
  }

  const Program& program_;
  const PassContext& context_;
  const DeviceSpecs& devices_;
  const CostTable& costs_;
  int threads_;
  PlacementProblem problem_;
  IdVector<OriginId, OriginId> leaders_;
  IdVector<OriginId, UnitId> units_;  ///< The unit of each leader.
  IdVector<VariableId, bool> bound_;
  IdVector<VariableId, bool> counted_;
  IdVector<VariableId, int> last_writes_;
  std::set<const void*> constants_;
};

}  // namespace

PlacementProblem make_placement_problem(const Program& placed, const PassContext& context,
                                        const CostTable& costs, int threads) {
  return ProblemBuilder(placed, context, costs, threads).run();
}

}  // namespace graphrun
