// Runs a graph stage by stage, planning each for the shapes that the one before has given.
//
// Nearly every graph is one stage, planned once. Otherwise values pass between stages through the host,
// and plans are kept, up to a bound, by their parameters' types and by every value folded into them.
#pragma once

#include <list>
#include <map>
#include <mutex>
#include <unordered_map>

#include "core/engine/options.h"
#include "core/engine/traffic.h"
#include "core/engine/workload.h"
#include "core/exec/executor.h"

namespace graphrun {

/// A stage that is ready to run.
struct ReadyStage {
  Stage stage;
  std::vector<Type> parameter_types;
  std::vector<Tensor> folded;  ///< The elements of `stage.folded`.
  Plan plan;
  std::unique_ptr<LoadedPlan> loaded;
  std::unique_ptr<Executor> executor;
  std::list<ReadyStage> next;  ///< The plans of the stage after it, the latest used first.
};

class Stages {
 public:
  /// Plans and loads the first stage. The references must outlive it.
  Stages(Workload& workload, const Machine& machine, const PlanOptions& options, Runtime& runtime,
         DecisionLog& log, const LoadedPlan::Progress& progress);

  const ReadyStage& first() const { return first_; }
  bool is_static() const { return first_.stage.last; }

  void step();

  /// A value that was asked for, as the last step left it. The next step may overwrite it.
  Tensor result(Use use);

  /// Of the last step.
  Traffic traffic() const;

  void record_to(Recorder* recorder);
  int take_peak_overlap();

  /// Schedules the one stage of a static graph again. True if its tasks changed.
  bool reschedule(const std::map<NodeKey, double>& measured_us);

  /// Any thread may ask.
  std::vector<std::string> describe_progress() const;

 private:
  using Data = std::vector<Datum>;

  /// The values that one run of a region has so far.
  struct Values {
    static Values for_region(const Region& region, const Data& arguments, const Values& outer);

    std::unordered_map<Use, Datum> own;
    const Values* outer = nullptr;
  };

  void prepare(ReadyStage& ready, LoweredStage lowered, DecisionLog& log,
               const LoadedPlan::Progress& progress);
  bool all_need_inputs() const;
  void start_executor(ReadyStage& ready);
  void step_in_stages();
  void set_running(const Executor* executor);
  Datum find_datum(const Values& values, Use use);
  Tensor find(const Values& values, Use use);
  Form form_of(const Values& values, Use use);
  Type type_of(const Values& values, Use use);
  bool fits(const ReadyStage& ready, const Values& values);
  ReadyStage& find_or_plan(std::list<ReadyStage>& cache, StageRequest request, const Values& values);
  void run_from(ReadyStage* ready, const StageRequest& first, Values& values);
  void keep_results(const ReadyStage& ready, Values& values);
  void run_on_host(const HostStep& step, Values& values);
  Data do_work(const HostStep& step, const Data& inputs);

  // staged_loops.cpp
  StageRequest request_for(const Region& region) const;
  Data run_region(const Region& region, const Data& arguments, const Values& outer);
  Type planned_type(const Region& body, Use result, const Values& values);
  Data stack_all(OriginId id, const std::vector<Data>& rows, const Data& arguments, const Values& outer);
  Data run_loop(OriginId id, Data inputs, const Values& outer);
  Data run_while(OriginId id, Data current, const Values& outer);
  Data run_counted_loop(OriginId id, Data current, const Values& outer);
  Data run_scan(OriginId id, Data current, const Values& outer);
  Data run_sequence_map(OriginId id, const Data& inputs, const Values& outer);

  Workload& workload_;
  const Machine& machine_;
  const PlanOptions& options_;
  Runtime& runtime_;
  DecisionLog& log_;
  CostTable costs_;
  ReadyStage first_;
  std::map<const Region*, std::list<ReadyStage>> regions_;
  Values values_;
  Traffic traffic_;
  Recorder* recorder_ = nullptr;
  std::unordered_map<OriginId, SiteId> host_sites_;
  int peak_overlap_ = 0;
  mutable std::mutex running_mutex_;
  const Executor* running_ = nullptr;
};

}  // namespace graphrun
