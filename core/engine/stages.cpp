#include "core/engine/stages.h"

#include <algorithm>
#include <utility>

#include "core/base/overloaded.h"
#include "core/base/text.h"
#include "core/engine/agreement.h"
#include "core/engine/memory_limit.h"
#include "core/engine/pipeline.h"
#include "core/engine/staged_loops.h"

namespace graphrun {
namespace {

const Progress no_progress;

bool same_tasks(const Segment& a, const Segment& b) {
  const auto same = [](const Task& x, const Task& y) { return x.nodes == y.nodes && x.offered == y.offered; };
  return std::ranges::equal(a.schedule.tasks, b.schedule.tasks, same);
}

/// A later stage is placed only during the run, which is too late to refuse the graph.
void require_pinned_devices(const Workload& workload, const Machine& machine) {
  for (const OriginId id : workload.origins.ids()) {
    const std::optional<DeviceName>& pin = workload.origins[id].pin;
    if (pin && !find_device(machine.devices, *pin)) {
      refuse("{}: --strict-placement forbids moving it from {}, which this machine does not have",
             place_of(workload.outline, id), to_string(*pin));
    }
  }
}

}  // namespace

Stages::Stages(Workload& workload, const Machine& machine, const PlanOptions& options, Runtime& runtime,
               DecisionLog& log, const LoadedPlan::Progress& progress)
    : workload_(workload),
      machine_(machine),
      options_(options),
      runtime_(runtime),
      log_(log),
      costs_{.handoff_us = agree_on_handoff(machine.ranks, runtime.pool().measure_handoff_us()),
             .measured = machine.measured},
      values_(workload) {
  prepare(first_, workload.lower_first(), log, progress);
  for (size_t k = 0; k < first_.stage.results.size(); ++k) first_results_.emplace(first_.stage.results[k], k);
  if (!is_static() && options.placement.strict && options.placement.policy != PlacementPolicy::cpu)
    require_pinned_devices(workload, machine);
}

void Stages::prepare(ReadyStage& ready, LoweredStage lowered, DecisionLog& log,
                     const LoadedPlan::Progress& progress) {
  resume_draws(lowered.program, workload_.first_draws);
  ready.stage = std::move(lowered.stage);
  ready.progress_hash = hash_of(ready.stage.progress);
  const bool is_first = &ready == &first_;
  PlanOptions options = options_;
  if (!is_first) options.dump_folder.clear();
  within(workload_.model.file, [&] {
    ready.plan =
        make_plan(std::move(lowered.program), is_first && ready.stage.last, machine_, options, costs_, log);
    require_same_plan(machine_.ranks, ready.plan);
    if (const std::optional<std::string> objection = memory_objection(ready.plan, machine_, options_))
      refuse("{}", *objection);
    for (size_t k = 0; k < workload_.inputs.all().size() && is_first && all_need_inputs(); ++k)
      workload_.share_input(k);
    // A report on the running step reads the streams, to which loading may add.
    const std::scoped_lock lock(running_mutex_);
    ready.loaded = std::make_unique<LoadedPlan>(ready.plan, runtime_, progress);
    start_executor(ready);
  });
}

/// Otherwise they reach the other ranks by transfers.
bool Stages::all_need_inputs() const {
  return machine_.ranks != nullptr && (!is_static() || options_.placement.leave_data_on_devices);
}

void Stages::start_executor(ReadyStage& ready) {
  // Making a collective blocks until its members come, so first all must have loaded.
  if (machine_.ranks != nullptr) machine_.ranks->barrier();
  ready.executor = std::make_unique<Executor>(ready.plan, *ready.loaded, runtime_);
  if (&ready != &first_) return;
  for (int index = 0;
       index < std::ssize(ready.stage.parameters) && (is_first(machine_.ranks) || all_need_inputs());
       ++index) {
    ready.executor->addresses().bind(index, values_.tensor(ready.stage.parameters[index]));
  }
  if (is_static()) running_ = ready.executor.get();
}

void Stages::step() {
  if (is_static()) {
    within(workload_.model.file, [&] { first_.executor->step(); });
  } else {
    step_in_stages();
  }
  if (machine_.ranks != nullptr) machine_.ranks->barrier();
}

void Stages::step_in_stages() {
  values_.own.clear();
  traffic_ = {};
  try {
    run_from(&first_, workload_.first_request(no_progress), values_);
  } catch (const Error& error) {
    // The file was accepted; a shape that turns out not to fit is a failure of the run.
    set_running(nullptr);
    throw Error(error.fault() == Fault::bad_input ? Fault::run_failed : error.fault(), error.what());
  }
}

void Stages::set_running(const Executor* executor) {
  const std::scoped_lock lock(running_mutex_);
  running_ = executor;
}

StageRequest Stages::request_for(const Region& region) const {
  return {workload_.outline, workload_.origins, region, no_progress, region.results, {}, {}, {},
          workload_.seed};
}

/// `whole` asks for all of the region, of which `done` is done.
ReadyStage& Stages::find_or_plan(const StagePoint& point, const StageRequest& whole, const Progress& done,
                                 const HostValues& values) {
  return later_.get(point, values, [&](ReadyStage& ready) {
    const StageRequest rest{
        .outline = whole.outline,
        .origins = whole.origins,
        .region = whole.region,
        .progress = done,
        .wanted = whole.wanted,
        .targets = whole.targets,
        .type_of = [&](Use use) { return values.type(use); },
        .elements_of = [&](Use use) { return values.tensor(use); },
        .seed = whole.seed,
        .form_of = [&](Use use) { return values.form(use); },
    };
    DecisionLog silent(false);
    prepare(ready, lower(rest), silent, {});
    for (const Warning& warning : silent.warnings()) log_.warn(warning.code, warning.detail);
  });
}

/// Runs a region's stages, from its first.
void Stages::run_from(ReadyStage* ready, const StageRequest& whole, HostValues& values) {
  for (int number = 1;; ++number) {
    Executor& executor = *ready->executor;
    const Stage& stage = ready->stage;
    for (int index = 0; index < std::ssize(stage.parameters); ++index)
      executor.addresses().bind(index, values.tensor(stage.parameters[index]));
    executor.record_to(recorder_, &plan_sites_);
    set_running(&executor);
    within(workload_.model.file, [&] { executor.step(); });
    set_running(nullptr);
    peak_overlap_ = std::max(peak_overlap_, executor.take_peak_overlap());
    traffic_.add(ready->plan, [&](RegionId region) { return executor.runs_of(region); });
    keep_results(*ready, values);
    for (const HostStep& step : stage.host_steps) run_on_host(step, values);
    if (stage.last) return;
    ready = &find_or_plan({&whole.region, number, ready->progress_hash}, whole, stage.progress, values);
  }
}

void Stages::keep_results(const ReadyStage& ready, HostValues& values) {
  for (const auto& [key, source] : ready.stage.containers) {
    values.own[key] = match(
        source, [](Assembled) { return Datum(Sequence<Tensor>()); },
        [&](Stored stored) { return values.datum(stored.use); }, [](Nothing none) { return Datum(none); });
  }
  for (size_t k = 0; k < ready.stage.results.size(); ++k) {
    const Use use = ready.stage.results[k];
    // Every rank plans the next stage, and does the host's work before it.
    Tensor tensor = from_first(
        machine_.ranks, is_first(machine_.ranks) ? ready.executor->addresses().result(k).clone() : Tensor());
    Datum& place = values.own[{use.item, use.result}];
    if (use.element < 0) {
      place = std::move(tensor);
    } else {
      place = std::get<Sequence<Tensor>>(place).with(std::move(tensor), use.element);
    }
  }
}

void Stages::run_on_host(const HostStep& step, HostValues& values) {
  Data inputs;
  for (size_t k = 0; k < step.inputs; ++k)
    inputs.push_back(std::move(values.own.extract(host_input(step.item, k)).mapped()));
  Data results = step.work ? do_work(step, inputs) : run_loop(step.item, std::move(inputs), values);
  for (int k = 0; k < std::ssize(results); ++k) values.own[{step.item, k}] = std::move(results[k]);
}

Data Stages::run_loop(OriginId id, Data inputs, const HostValues& outer) {
  const auto run = [&](const Region& region, HostValues& values) {
    const StageRequest whole = request_for(region);
    run_from(&find_or_plan({&region}, whole, no_progress, values), whole, values);
  };
  const auto planned_type = [&](const Region& region, Use result, const HostValues& values) {
    const ReadyStage& ready = find_or_plan({&region}, request_for(region), no_progress, values);
    const Graph& graph = ready.plan.program.graph;
    const std::vector<Use>& results = ready.stage.results;
    const auto made = std::ranges::find(results, result);
    return made != results.end() ? graph.type(graph.results[made - results.begin()]) : values.type(result);
  };
  return run_staged_loop(workload_.outline, id, std::move(inputs), outer, {run, planned_type});
}

Data Stages::do_work(const HostStep& step, const Data& inputs) {
  const Clock::time_point start = Clock::now();
  Data results;
  try {
    results = step.work(inputs);
  } catch (const Error& error) {
    throw error.at(place_of(workload_.outline, step.item));
  }
  if (recorder_ == nullptr) return results;
  SiteId& site = host_sites_[step.item];
  if (!site) {
    const Origin& origin = workload_.origins[step.item];
    site = recorder_->add_site({.name = origin.name,
                                .op = origin.op,
                                .device = DeviceId(0),
                                .replica = origin.replica,
                                .nodes = {origin.name},
                                .kernel = "host",
                                .after_all = true});
  }
  recorder_->record(0, site, {}, {start, Clock::now()});
  return results;
}

std::optional<size_t> Stages::first_result_index(Use use) const {
  const auto found = first_results_.find(use);
  return found != first_results_.end() ? std::optional(found->second) : std::nullopt;
}

Tensor Stages::result(Use use) {
  const std::optional<size_t> index = first_result_index(use);
  if (!is_static() || !index) return values_.tensor(use);
  return to_first(machine_.ranks, first_.executor->addresses().result(*index));
}

Traffic Stages::traffic() const {
  Traffic traffic = traffic_;
  if (is_static())
    traffic.add(first_.plan, [&](RegionId region) { return first_.executor->runs_of(region); });
  return traffic;
}

void Stages::record_to(Recorder* recorder) {
  if (std::exchange(recorder_, recorder) == recorder) return;
  host_sites_.clear();
  plan_sites_.clear();
  // The next recorder may lie where this one did, so no executor can be left to tell them apart.
  later_.for_each([](ReadyStage& ready) { ready.executor->record_to(nullptr); });
  first_.executor->record_to(recorder);
  runtime_.pool().record_to(recorder);
}

int Stages::take_peak_overlap() {
  return std::max(std::exchange(peak_overlap_, 0), first_.executor->take_peak_overlap());
}

bool Stages::reschedule(const std::map<NodeKey, double>& measured_us) {
  GRAPHRUN_ASSERT(is_static());
  costs_.node_us = measured_us;
  Plan plan = first_.plan;
  DecisionLog silent(false);
  schedule_for(plan, machine_, options_, costs_, silent);
  const bool same = same_tasks(plan.main, first_.plan.main) &&
                    std::ranges::equal(plan.regions, first_.plan.regions, same_tasks);
  require_same_plan(machine_.ranks, plan);
  if (memory_objection(plan, machine_, options_)) return false;
  if (same) {
    // What a profile says of each node should rest on the measurement, even where the tasks stay.
    first_.plan.main.schedule.nodes = plan.main.schedule.nodes;
    for (const RegionId id : plan.regions.ids())
      first_.plan.regions[id].schedule.nodes = plan.regions[id].schedule.nodes;
    return false;
  }
  const std::scoped_lock lock(running_mutex_);
  first_.executor.reset();
  first_.plan = std::move(plan);
  start_executor(first_);
  return true;
}

std::vector<std::string> Stages::describe_progress() const {
  const std::scoped_lock lock(running_mutex_);
  if (running_ == nullptr)
    return {"on the host, between two stages of a graph whose shapes depend on the run"};
  return running_->describe_progress();
}

}  // namespace graphrun
