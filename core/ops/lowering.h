// The walk behind lower(). lower.cpp holds the walk itself, lower_structural.cpp the variables and
// replicas, and lower_control_flow.cpp the branches and loops.
#pragma once

#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "core/ops/lower.h"
#include "core/ops/operators.h"

namespace graphrun {

/// Thrown when an item cannot be given static shapes in this stage.
struct Blocked {};

/// Thrown, while problems are being listed, when an item's region has some and so gives no results.
struct AlreadyListed {};

using Arguments = std::vector<Argument>;
using Values = std::vector<ValueId>;

/// A graph while it is built: the stage's own, or a region of a branch or a loop.
struct Frame {
  Frame(Program& program, Frame* outer_frame, Builder::ParameterSource source)
      : builder(program, graph, std::move(source)), outer(outer_frame) {}

  Graph graph;
  Builder builder;
  Frame* outer;
  std::unordered_map<OriginId, Arguments> results;
  std::unordered_map<OriginId, std::vector<NodeId>> endings;  ///< What a control edge from an item waits for.
  std::unordered_map<Use, ValueId> imports;
  std::unordered_map<ValueId, ValueId> captured;  ///< By the outer frame's value.
  Values parameters;                              ///< The outer frame's value for each.
  std::vector<NodeId> inherited_after;            ///< While a region is inlined.
};

/// The item being lowered, and where.
struct Site {
  Frame& frame;
  OriginId id;
  const Item& item;
  std::vector<NodeId> after;

  /// The frame's builder, set to emit for this item.
  Builder& builder() const {
    frame.builder.start_node(id, after);
    return frame.builder;
  }
};

class Lowering {
 public:
  explicit Lowering(const StageRequest& request);
  LoweredStage run();

 private:
  enum class Status : uint8_t { fine, pending, failed };

  /// What one trip of a loop gives.
  struct Trip {
    Values next;
    Values rows;  ///< Of the stacked results.
    ValueId more;
  };

  struct LoopPlan;

  // lower.cpp
  void mark_needed(const Region& region, std::span<const Use> results);
  void lower_items(Frame& frame, const Region& region);
  void lower_item(Frame& frame, OriginId id);
  Values lower_by_role(const Site& site, const Arguments& arguments);
  void record(const Site& site, Values results, size_t first_node);
  void postpone(OriginId id);
  void finish_stage();
  Argument argument(Frame& frame, Use use);
  ValueId import(Frame& frame, Use use);
  ValueId capture(Frame& frame, ValueId outer, OriginId origin);
  Tensor parameter_elements(int index);
  static ValueId typed(const Site& site, const Argument& argument, std::optional<DType> dtype = std::nullopt);
  static std::vector<NodeId> turn_of(const Site& site, VariableId variable);
  static std::vector<NodeId> effects_since(const Frame& frame, size_t first_node);

  // lower_structural.cpp
  Values lower_read(const Site& site);
  Values lower_assign(const Site& site, const Arguments& arguments);
  static Values lower_split(const Site& site, const Arguments& arguments);
  static Values lower_join(const Site& site, const Arguments& arguments);
  static Values lower_all_reduce(const Site& site, const Arguments& arguments);

  // lower_control_flow.cpp
  std::unique_ptr<Frame> open_frame(Frame& outer);
  Values inline_region(const Site& site, const Region& region, const Arguments& arguments);
  template <typename Body>
  auto tentatively(const Body& body);
  VariableId temporary(const Site& site, const Type& type);
  std::optional<int64_t> known_integer(Frame& frame, ValueId value, bool may_fold);
  Values lower_branch(const Site& site, const Arguments& arguments);
  Values lower_both_branches(const Site& site, ValueId condition);
  Values lower_loop(const Site& site, const Arguments& arguments);
  Values first_values(const Site& site, const Arguments& arguments, size_t first);
  Values loop_inputs(const Site& site, const Arguments& arguments);
  LoopPlan plan_while(const Site& site, const Values& inputs);
  LoopPlan plan_counted_loop(const Site& site, const Values& inputs);
  LoopPlan plan_scan(const Site& site, const Values& inputs);
  Values emit_loop(const Site& site, const LoopPlan& plan);

  const StageRequest& request_;
  const IdVector<OriginId, Item>& items_;
  Program program_;
  Stage stage_;
  Frame top_;
  IdVector<OriginId, bool> needed_;
  IdVector<OriginId, bool> awaited_;  ///< A target, or the source of a control edge.
  IdVector<OriginId, Status> status_;
  IdVector<OriginId, VariableId> variables_;
  std::vector<OriginId> pending_;
  std::vector<Use> carried_over_;  ///< Needed by later stages, besides what the pending items take.
  std::unordered_map<OriginId, std::vector<DType>> first_value_types_;
  bool may_fold_ = true;
};

}  // namespace graphrun
