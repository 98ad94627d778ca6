// The plan cache keeps the plans of the stages that are made during a run.
//
// A plan is found again by how far its region had got, by its parameters' types and by every value folded
// into it; not by which plan came before it. So the number kept is a multiple of the number of stages,
// however their shapes combine.
#pragma once

#include <atomic>
#include <list>
#include <map>
#include <mutex>

#include "core/exec/loaded_plan.h"
#include "core/passes/folded_weights.h"
#include "core/session/host_values.h"

namespace graphrun {

/// This stage is planned and loaded. Requests share it, and each has an executor of its own for it.
struct ReadyStage {
  Stage stage;
  uint64_t progress_hash = 0;  ///< It is the hash of `stage.progress`.
  Plan plan;
  Projection projection;  ///< This is this rank's part of the plan.
  Lineages weights;       ///< While the plan holds these, other plans need not fold them again.
  std::unique_ptr<const LoadedPlan> loaded;
  bool needs_turn = false;                    ///< It uses variables that a request may write.
  mutable std::atomic<bool> evicted = false;  ///< The cache has let go of it, and so should the requests.
};

using StagePointer = std::shared_ptr<const ReadyStage>;

uint64_t hash_of(const Progress& progress);

/// Planning resumes at this point.
struct StagePoint {
  const Region* region = nullptr;
  int number = 0;              ///< This many of the region's stages have run.
  uint64_t progress_hash = 0;  ///< It is the hash of what they have done.
};

/// Any thread may call any member.
class PlanCache {
 public:
  /// The cache keeps this many plans for each stage of each region.
  static constexpr size_t most_plans = 32;

  /// Returns a plan for these values, or null if there is none.
  StagePointer find(const StagePoint& point, const HostValues& values);

  /// Keeps a plan that was made for these values.
  void add(const StagePoint& point, const HostValues& values, StagePointer ready);

 private:
  struct Entry {
    bool fits(const HostValues& values) const;

    StagePointer ready;
    uint64_t starts_at = 0;
    std::vector<Type> parameter_types;
    std::vector<Tensor> folded;  ///< These are the elements of `stage.folded`.
  };

  std::mutex mutex_;
  std::map<std::pair<const Region*, int>, std::list<Entry>> entries_;  ///< The latest used comes first.
};

}  // namespace graphrun
