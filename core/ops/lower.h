// Outline to primitives, with every shape known.
//
// Most graphs are lowered in one stage. Where a shape depends on what a run computes, a stage holds all
// that can be done before that point, and the next is lowered once its results are known.
#pragma once

#include <functional>
#include <string>
#include <unordered_set>
#include <vector>

#include "core/ir/graph.h"
#include "core/model/outline.h"

namespace graphrun {

/// What the earlier stages of a region have done.
struct Progress {
  std::unordered_set<OriginId> finished;
  std::unordered_set<OriginId> entered;  ///< Branches whose chosen side has been started.
};

struct StageRequest {
  const Outline& outline;
  const IdVector<OriginId, Origin>& origins;
  const Region& region;
  const Progress& progress;
  std::vector<Use> wanted;
  std::vector<OriginId> targets;
  /// The type, and on demand the elements, of a value from outside the stage.
  std::function<Type(Use)> type_of;
  std::function<Tensor(Use)> elements_of;
  uint64_t seed = 0;
  /// If set, every node is lowered, needed or not, and faults are listed here instead of thrown.
  std::vector<std::string>* problems = nullptr;
};

struct Stage {
  std::vector<Use> parameters;  ///< What the program's inputs are.
  std::vector<int> folded;      ///< The parameters on whose elements the program depends.
  std::vector<Use> results;     ///< What its results are: wanted, or needed by later stages.
  bool last = true;

  // Only if it is not the last:
  Progress progress;  ///< Once it and its `loops` have run.
  /// Loops whose shapes change from trip to trip, for the caller to run after it, one trip at a time.
  std::vector<OriginId> loops;
};

/// The key under which a stage returns input number `index` of one of its `loops`.
inline Use loop_input(OriginId loop, size_t index) { return {loop, -1 - static_cast<int>(index)}; }

struct LoweredStage {
  Stage stage;
  Program program;
};

LoweredStage lower(const StageRequest& request);

/// One origin for each of the outline's items, under the same id.
IdVector<OriginId, Origin> origins_of(const Outline& outline);

/// The table of operators, for make_outline().
OperatorCatalog operator_catalog();

}  // namespace graphrun
