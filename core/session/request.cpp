#include "core/session/request.h"

#include <algorithm>
#include <utility>

#include "core/base/hash.h"
#include "core/base/overloaded.h"
#include "core/ranks/agreement.h"
#include "core/session/staged_loops.h"

namespace graphrun {
namespace {

const Progress no_progress;

StageRequest all_of(const Region& region, const Workload& workload) {
  return {workload.outline, workload.origins, region, no_progress, region.results, {}, {}, {}, workload.seed};
}

/// With `shares_parameters`, a result that is one of the stage's parameters is not copied, unless the caller
/// may refill it.
void keep_results(const ReadyStage& ready, const Addresses& addresses, Ranks& ranks, bool shares_parameters,
                  HostValues& values) {
  const Stage& stage = ready.stage;
  const Graph& graph = ready.plan.program.graph;
  for (const auto& [key, source] : stage.containers) {
    values.own[key] = match(
        source, [](Assembled) { return Datum(Sequence<Tensor>()); },
        [&](Stored stored) { return values.datum(stored.use); }, [](Nothing none) { return Datum(none); });
  }
  for (size_t k = 0; k < stage.results.size(); ++k) {
    const Use use = stage.results[k];
    const auto* parameter = shares_parameters ? graph.producer(graph.results[k]).as<Input>() : nullptr;
    const bool shared = parameter != nullptr && !values.is_given(stage.parameters[parameter->index]);
    // Every rank plans the next stage, and does the host's work before it.
    Tensor tensor = shared ? values.tensor(stage.parameters[parameter->index])
                           : broadcast(ranks, ranks.is_first() ? addresses.keep_result(k) : Tensor());
    Datum& place = values.own[{use.item, use.result}];
    if (use.element < 0) {
      place = std::move(tensor);
    } else {
      place = std::get<Sequence<Tensor>>(place).with(std::move(tensor), use.element);
    }
  }
}

}  // namespace

void Turn::require_whole_variables(std::string_view graph_file) const {
  if (!lost_shards) return;
  fail(
      "{}: an earlier step failed after it had sharded the optimiser's state, so that state may be older "
      "than the weights; reset the variables before going on",
      graph_file);
}

Request::Request(Stages& stages, Turn& turn, CarriedValues& carried, const RunOptions& options)
    : stages_(stages),
      workload_(stages.workload()),
      ranks_(stages.runtime().ranks()),
      turn_(turn),
      carried_(carried),
      options_(options),
      context_(stages.runtime(), workload_.model.file),
      first_stage_(stages.first_bound().ready),
      values_(workload_) {
  if (turn.always) turn_lock_ = context_.wait_for(turn.mutex, options.timeout_s);
  first_ = &executor_for(stages.first_bound());
  within(workload_.model.file, [&] { bind_inputs(); });
  if (turn_lock_) turn_lock_.unlock();
  if (!options.timeout_s) return;
  const auto stuck = [this] {
    try {
      context_.throw_if_aborted();
    } catch (const Error& error) {
      if (options_.on_stuck) options_.on_stuck(error.at(workload_.model.file));
    }
  };
  watchdog_.emplace(from_microseconds(*options.timeout_s * 1e6), [this] { abort(timeout_error()); }, stuck);
}

Request::~Request() {
  watchdog_.reset();
  if (!starts_with_turn() && !had_turn_) return;
  if (turn_lock_) {
    turn_.failed = true;
  } else {
    turn_lock_ = std::unique_lock(turn_.mutex);
  }
  if (turn_.latest == this) turn_.latest = nullptr;
}

void Request::run(std::span<const Tensor> inputs, Recorder* recorder) {
  if (turn_lock_) begin_turn();
  if (!inputs.empty() || !has_own_inputs_ || !carried_.empty()) take_inputs(inputs);
  shows_variables_ = first_stage_->stage.last && first_stage_->needs_turn;
  recorder_ = recorder;
  first_->record_to(recorder);
  peak_overlap_ = 0;

  time_.start = Clock::now();
  if (watchdog_) watchdog_->step_started();
  try {
    first_stage_->stage.last ? execute(*first_) : run_in_stages();
    carried_.advance([&](Use use) {
      const std::optional<size_t> index =
          first_stage_->stage.last ? first_stage_->result_index(use) : std::nullopt;
      return index ? first_->addresses().result(*index) : values_.tensor(use);
    });
  } catch (...) {
    if (ran_on_shards()) turn_.lost_shards = true;
    throw;
  }
  ranks_.barrier();
  if (watchdog_ && !watchdog_->step_ended()) {
    abort(timeout_error());
    within(workload_.model.file, [&] { context_.throw_if_aborted(); });
  }
  time_.end = Clock::now();

  if (recorder != nullptr) recorder->end_step(time_);
  if (turn_lock_) turn_lock_.unlock();
}

/// The watchdog has no part in this wait, because an abort would interrupt the GPU that another step is
/// using.
void Request::admit() {
  if (!starts_with_turn() && !had_turn_) return;
  std::unique_lock lock = context_.wait_for(turn_.mutex, options_.timeout_s);
  turn_.require_whole_variables(workload_.model.file);
  turn_lock_ = std::move(lock);
}

void Request::begin_turn() {
  if (std::exchange(turn_.failed, false)) context_.runtime().on_each_device(&Device::recover);
  had_turn_ = true;
  saved_results_.clear();
  // A static graph's outputs are read where they lie, and this request is about to write the variables.
  Request* const before = std::exchange(turn_.latest, this);
  if (before == nullptr || before == this || !before->shows_variables_) return;
  const Addresses& addresses = before->first_->addresses();
  for (size_t k = 0; k < before->first_stage_->stage.results.size(); ++k) {
    if (addresses.is_shared(k)) before->saved_results_[k] = addresses.result(k).clone();
  }
}

/// Returns whether the last step entered a region that uses shards. They are the request's own, and only the
/// end of their loop writes them back to the variables.
bool Request::ran_on_shards() const {
  const Program& program = first_stage_->plan.program;
  const auto uses_shard = [&](const Node& node) {
    const VariableId variable = accessed_by(node);
    return variable && program.variables[variable].shard;
  };
  for (const RegionId id : program.regions.ids()) {
    if (first_->runs_of(id) > 0 && std::ranges::any_of(program.regions[id].nodes, uses_shard)) return true;
  }
  return false;
}

/// Finds the first stage's plan for these inputs, and binds them to it.
void Request::take_inputs(std::span<const Tensor> inputs) {
  std::vector<Tensor>& given = values_.given_inputs;
  given.assign(inputs.begin(), inputs.end());
  if (!carried_.empty()) {
    carried_.supply(given);
    workload_.fit_generated(given);
  }
  has_own_inputs_ = given.empty();
  BoundStage bound = stages_.first_bound();
  if (!stages_.suits_first(given)) {
    check_inputs(workload_.model, inputs);
    const auto whole = [&] {
      check_inputs(workload_.model, given);
      return workload_.first_request(no_progress);
    };
    bound = stages_.find({&workload_.outline.main}, whole, no_progress, values_, context_);
  }
  if (!turn_lock_ && bound.ready->needs_turn) {
    turn_lock_ = context_.wait_for(turn_.mutex, options_.timeout_s);
    begin_turn();
  }
  first_stage_ = bound.ready;
  first_ = &executor_for(bound);
  within(workload_.model.file, [&] {
    bind_inputs();
    carried_.attach(first_stage_->plan, first_stage_->stage, first_->addresses(),
                    [&](Use use) { return values_.input(use); });
  });
}

/// Every parameter of the first stage is an input of the graph.
void Request::bind_inputs() {
  const std::vector<Use>& parameters = first_stage_->stage.parameters;
  const std::vector<Carried>& carried = first_stage_->plan.program.carried;
  for (int index = 0; index < std::ssize(parameters) && stages_.has_inputs(); ++index) {
    if (std::ranges::count(carried, index, &Carried::parameter) == 0)
      first_->addresses().bind(index, values_.input(parameters[index]), values_.is_given(parameters[index]));
  }
}

/// Under a memory limit, the arenas of the request's other plans give way to this one's.
Executor& Request::executor_for(const BoundStage& bound) {
  const ReadyStage& ready = *bound.ready;
  const auto is_idle = [&](const auto& entry) { return entry.first != first_stage_; };
  const auto prepare = [&]() -> Executor& {
    std::unique_ptr<Executor>& executor = executors_[bound.ready];
    if (!executor)
      executor = std::make_unique<Executor>(ready.plan, ready.projection, *ready.loaded,
                                            ready.binder->example(), context_);
    executor->rebind(bound.binding);
    return *executor;
  };
  if (!executors_.contains(bound.ready)) {
    std::erase_if(executors_, [&](const auto& entry) { return entry.first->evicted && is_idle(entry); });
    ranks_.barrier();  // Making a collective blocks until its members come, so first all must have loaded.
  }
  return *within(workload_.model.file, [&] {
    try {
      return &prepare();
    } catch (const OverLimit&) {
      executors_.erase(bound.ready);
      std::erase_if(executors_, is_idle);
      return &prepare();
    }
  });
}

void Request::execute(Executor& executor) {
  const auto set_running = [&](const Executor* running) {
    const std::scoped_lock lock(running_mutex_);
    running_ = running;
  };
  if (watchdog_) set_running(&executor);
  within(workload_.model.file, [&] { executor.step(); });
  if (watchdog_) set_running(nullptr);
  peak_overlap_ = std::max(peak_overlap_, executor.peak_overlap());
}

void Request::run_in_stages() {
  values_.own.clear();
  traffic_ = {};
  const ReadyStage& first = *first_stage_;
  try {
    run_stage(first, *first_, values_);
    run_later_stages(
        {&workload_.outline.main, 1, first.progress_hash},
        [&] { return workload_.first_request(no_progress); }, first.stage.progress, values_);
  } catch (const Error& error) {
    // The file was accepted; a shape that turns out not to fit is a failure of the run.
    throw Error(error.fault() == Fault::bad_input ? Fault::run_failed : error.fault(), error.what());
  }
}

/// Runs a region's stages from `point` to its end.
void Request::run_later_stages(StagePoint point, FunctionRef<StageRequest()> whole, const Progress& done,
                               HostValues& values) {
  for (StagePointer ready; !ready || !ready->stage.last;) {
    const BoundStage bound =
        stages_.find(point, whole, ready ? ready->stage.progress : done, values, context_);
    ready = bound.ready;
    if (ready->needs_turn && !turn_lock_) turn_lock_ = context_.wait_for(turn_.mutex);
    Executor& executor = executor_for(bound);
    for (int index = 0; const Use parameter : ready->stage.parameters)
      executor.addresses().bind(index++, values.tensor(parameter), values.is_given(parameter));
    executor.record_to(recorder_);
    run_stage(*ready, executor, values);
    point = {point.region, point.number + 1, ready->progress_hash};
  }
}

/// Runs a stage whose parameters are bound, and then the host's work that follows it.
void Request::run_stage(const ReadyStage& ready, Executor& executor, HostValues& values) {
  executor.addresses().reclaim();
  execute(executor);
  traffic_.add(ready.plan, executor.binding(), [&](RegionId region) { return executor.runs_of(region); });
  // The memory of a carried value is overwritten as the step ends.
  keep_results(ready, executor.addresses(), ranks_, carried_.empty(), values);
  for (const HostOperation& step : ready.stage.host_operations) {
    Data inputs;
    for (size_t k = 0; k < step.inputs; ++k)
      inputs.push_back(std::move(values.own.extract(host_input(step.item, k)).mapped()));
    Data results = step.work ? do_work(step, inputs) : run_loop(step.item, std::move(inputs), values);
    for (int k = 0; k < std::ssize(results); ++k) values.own[{step.item, k}] = std::move(results[k]);
  }
}

Data Request::run_loop(OriginId id, Data inputs, const HostValues& outer) {
  const auto run = [&](const Region& region, HostValues& values) {
    run_later_stages({&region}, [&] { return all_of(region, workload_); }, no_progress, values);
  };
  const auto planned_type = [&](const Region& region, Use result, const HostValues& values) {
    const auto [ready, binding] =
        stages_.find({&region}, [&] { return all_of(region, workload_); }, no_progress, values, context_);
    const Graph& graph = ready->plan.program.graph;
    const std::vector<Use>& results = ready->stage.results;
    const auto made = std::ranges::find(results, result);
    if (made == results.end()) return values.type(result);
    const Type& type = graph.type(graph.results[made - results.begin()]);
    return Type{type.dtype, static_dims(binding->sizes(type.dims))};
  };
  return run_staged_loop(workload_.outline, id, std::move(inputs), outer, {run, planned_type});
}

Data Request::do_work(const HostOperation& step, const Data& inputs) {
  const Clock::time_point start = Clock::now();
  Data results;
  try {
    results = step.work(inputs);
  } catch (const Error& error) {
    throw error.at(place_of(workload_.outline, step.item));
  }
  if (recorder_ == nullptr) return results;
  SiteId& site = (*recorder_->known_sites())[hash_mix(hash_text("host"), step.item.index())];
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

Tensor Request::first_result(size_t index) const {
  const Addresses& addresses = first_->addresses();
  if (!shows_variables_ || !addresses.is_shared(index)) return addresses.result(index);
  const std::scoped_lock lock(turn_.mutex);
  return turn_.latest == this ? addresses.result(index).clone() : saved_results_.at(index);
}

Tensor Request::value(Use use) const {
  const std::optional<size_t> index =
      first_stage_->stage.last ? first_stage_->result_index(use) : std::nullopt;
  return index ? gather_to_first(ranks_, first_result(*index)) : values_.tensor(use);
}

NamedTensors Request::values(const std::vector<NamedUse>& wanted) const {
  NamedTensors tensors;
  for (const auto& [name, use] : wanted) tensors.push_back({name, value(use)});
  return tensors;
}

Traffic Request::traffic() const {
  if (!first_stage_->stage.last) return traffic_;
  Traffic traffic;
  traffic.add(first_stage_->plan, first_->binding(),
              [&](RegionId region) { return first_->runs_of(region); });
  return traffic;
}

Error Request::timeout_error() const {
  constexpr size_t most_lines = 20;
  const std::scoped_lock lock(running_mutex_);
  std::vector<std::string> lines;
  if (running_ != nullptr) {
    lines = running_->describe_progress();
  } else if (!first_stage_->stage.last) {
    lines.emplace_back("on the host, between two stages of a graph whose shapes depend on the run");
  }
  if (lines.empty() && ranks_.size() > 1) lines.emplace_back("waiting for the other ranks to end the step");
  lines.erase(std::ranges::unique(lines).begin(), lines.end());
  std::string text = fmt::format("the step timed out after {:g} s", options_.timeout_s.value_or(0));
  for (size_t k = 0; k < std::min(lines.size(), most_lines); ++k) text += "\n  " + lines[k];
  if (lines.size() > most_lines) text += fmt::format("\n  and {} more", lines.size() - most_lines);
  return {Fault::run_failed, text};
}

}  // namespace graphrun
