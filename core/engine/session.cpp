#include "core/engine/session.h"

#include <algorithm>

#include "core/engine/agreement.h"

namespace graphrun {
namespace {

Devices open_devices(const Machine& machine) {
  Devices devices;
  for (const DeviceSpec& spec : machine.devices)
    devices.push_back(is_own(machine, spec) ? machine.open(spec) : nullptr);
  return devices;
}

/// Decides when a warm-up is steady: when two stretches in a row have brought no faster step.
class Steadiness {
 public:
  static constexpr double longest_us = 10e6;

  void add(double step_us) {
    constexpr double stretch_us = 100e3;
    constexpr double notably_faster = 0.98;
    total_us_ += step_us;
    if (step_us < best_us_ * notably_faster) improved_ = true;
    best_us_ = std::min(best_us_, step_us);
    if (total_us_ < stretch_end_us_) return;
    quiet_stretches_ = std::exchange(improved_, false) ? 0 : quiet_stretches_ + 1;
    stretch_end_us_ = total_us_ + stretch_us;
  }

  bool reached() const { return quiet_stretches_ >= 2 || total_us_ >= longest_us; }
  double fraction() const { return total_us_ / longest_us; }

 private:
  double total_us_ = 0;
  double stretch_end_us_ = 0;
  double best_us_ = std::numeric_limits<double>::infinity();
  bool improved_ = false;
  int quiet_stretches_ = 0;
};

}  // namespace

PoolOptions pool_options(const Machine& machine, const PlanOptions& options, const RunOptions& run_options) {
  const Concurrency counts = choose_concurrency(options.concurrency, machine);
  PoolOptions pool{
      // Threads that the limits would never let work are not started.
      .workers =
          static_cast<int>(std::min<int64_t>(counts.threads, int64_t{counts.inter_op} * counts.intra_op)),
      .cores = machine.cores,
      .inter_op = counts.inter_op,
      .intra_op = counts.intra_op,
      .flush_denormals = run_options.flush_denormals,
  };
  // A pause would be counted in the step's time. After this long, it adds about 1%.
  if (has_real_gpu(machine)) pool.poll_spin_time = std::chrono::milliseconds(25);
  if (machine.ranks != nullptr)
    pool.poll_spin_time = machine.crowded ? std::chrono::milliseconds(0) : rank_spin_time;
  pool.teams = std::min(pool.workers, cpu_device_count(machine));
  pool.team_of_worker = teams_of_workers(machine, pool.workers);
  if (pool.teams > 1 && machine.bind_thread)
    pool.bind_thread = [&machine, teams = pool.teams](int team) { machine.bind_thread(team, teams); };
  return pool;
}

Session::Session(Workload& workload, const Machine& machine, const PlanOptions& options,
                 const RunOptions& run_options, DecisionLog& log)
    : workload_(workload),
      runtime_(open_devices(machine), pool_options(machine, options, run_options), run_options.inspector,
               machine.ranks, workload.model.file),
      stages_(workload, machine, options, runtime_, log, run_options.on_load) {
  if (!run_options.timeout_s) return;
  const double seconds = *run_options.timeout_s;
  // Rank 0 needs only bytes from the others between steps. They may wait for as long as it takes to write
  // files.
  if (machine.ranks != nullptr && machine.ranks->is_first())
    machine.ranks->limit_waits(from_microseconds(seconds * 1e6) + std::chrono::minutes(1));
  const auto stuck = [this, report = run_options.on_stuck] {
    try {
      runtime_.throw_if_aborted();
    } catch (const Error& error) {
      if (report) report(error.at(workload_.model.file));
    }
  };
  watchdog_.emplace(
      from_microseconds(seconds * 1e6), [this, seconds] { abort(timeout_error(seconds)); }, stuck);
}

Error Session::timeout_error(double seconds) const {
  constexpr size_t most_lines = 20;
  std::vector<std::string> lines = stages_.describe_progress();
  if (lines.empty() && runtime_.ranks() != nullptr)
    lines.emplace_back("waiting for the other ranks to end the step");
  lines.erase(std::ranges::unique(lines).begin(), lines.end());
  std::string text = fmt::format("the step timed out after {:g} s", seconds);
  for (size_t k = 0; k < std::min(lines.size(), most_lines); ++k) text += "\n  " + lines[k];
  if (lines.size() > most_lines) text += fmt::format("\n  and {} more", lines.size() - most_lines);
  return {Fault::run_failed, text};
}

void Session::step() {
  if (!watchdog_) return stages_.step();
  const std::unique_ptr<Watchdog, void (*)(Watchdog*)> guard(
      &*watchdog_, [](Watchdog* watchdog) { watchdog->step_ended(); });
  watchdog_->step_started();
  stages_.step();
}

double Session::timed_step(Recorder* recorder) {
  const Clock::time_point start = Clock::now();
  step();
  const Clock::time_point end = Clock::now();
  if (recorder != nullptr) recorder->end_step({start, end});
  return microseconds_between(start, end);
}

/// The first step pays for cold caches. The next few are timed node by node, and the tasks are formed again
/// from the least of those times.
void Session::warm_up(const StepCounts& counts, Measurement& measurement, const Progress& progress) {
  constexpr int64_t last_profiled = 4;
  // A GPU captures its graphs in a step that is not profiled, and that must not be a timed one.
  const int64_t spared = std::ranges::any_of(plan().devices, &DeviceSpec::replays) ? 1 : 0;
  const int64_t available = counts.warmup ? *counts.warmup - spared : last_profiled;
  Ranks* const ranks = runtime_.ranks();
  const bool refines = is_static() && any_says(ranks, workers() > 1) && available >= 3;
  const int64_t profiled_until = refines ? std::min(last_profiled, available) : 0;
  Recorder recorder(workers(), 0);
  Steadiness steadiness;
  int64_t& done = measurement.warmup;
  const auto goes_on = [&] {
    return counts.warmup
               ? done < *counts.warmup
               : !steadiness.reached() || (spared > 0 && done <= std::max<int64_t>(profiled_until, 1));
  };
  while (first_says(ranks, goes_on())) {
    stages_.record_to(done >= 1 && done < profiled_until ? &recorder : nullptr);
    steadiness.add(timed_step());
    if (++done == profiled_until) {
      std::map<NodeKey, double> measured;
      for (const Site& site : recorder.sites()) {
        if (site.kind == Site::Kind::kernel && site.calls > 0) measured[site.key] = site.least_us;
      }
      measurement.replanned = stages_.reschedule(pool_times(ranks, measured));
    }
    if (progress)
      progress(true, counts.warmup ? static_cast<double>(done) / static_cast<double>(*counts.warmup)
                                   : steadiness.fraction());
  }
  stages_.record_to(nullptr);
  if (done > 0) runtime_.reset_variables();
}

Measurement Session::measure(const StepCounts& counts, Recorder* recorder, const Progress& progress) {
  Measurement measurement;
  warm_up(counts, measurement, progress);
  stages_.take_peak_overlap();
  stages_.record_to(recorder);
  const Clock::time_point start = Clock::now();
  for (double fraction = 0; first_says(runtime_.ranks(), fraction < 1);) {
    if (recorder != nullptr) recorder->start_step(measurement.latencies.count());
    measurement.latencies.add(timed_step(recorder));
    const double seconds = microseconds_between(start, Clock::now()) / 1e6;
    fraction = static_cast<double>(measurement.latencies.count()) / static_cast<double>(counts.steps);
    if (counts.patience_s > 0) fraction = std::max(fraction, seconds / counts.patience_s);
    if (counts.duration_s > 0) fraction = std::min(fraction, seconds / counts.duration_s);
    if (progress) progress(false, fraction);
  }
  stages_.record_to(nullptr);
  measurement.peak_overlap = stages_.take_peak_overlap();
  return measurement;
}

NamedTensors Session::values(const std::vector<NamedUse>& wanted) {
  NamedTensors tensors;
  for (const NamedUse& value : wanted) tensors.push_back({value.name, stages_.result(value.use)});
  return tensors;
}

NamedTensors Session::checkpoint() {
  NamedTensors tensors;
  for (const NamedUse& variable : workload_.outline.variables) {
    const OriginId first_copy = workload_.outline.items[variable.use.item].variables[0];
    const Tensor value = to_first(runtime_.ranks(), runtime_.value_of(first_copy));
    tensors.push_back(
        {variable.name,
         value ? value : workload_.model.variables[workload_.outline.items[first_copy].index].value});
  }
  const std::map<OriginId, uint64_t> drawn = largest_of_ranks(runtime_.ranks(), runtime_.draw_counts());
  std::ranges::move(draw_entries(workload_.origins, workload_.first_draws, drawn),
                    std::back_inserter(tensors));
  return tensors;
}

std::optional<DType> Session::type_of(Use use) const {
  const Graph& graph = plan().program.graph;
  const std::optional<size_t> index = stages_.first_result_index(use);
  return index ? std::optional(graph.type(graph.results[*index]).dtype) : std::nullopt;
}

Strings Session::constant_outputs() const {
  const Graph& graph = plan().program.graph;
  IdVector<NodeId, bool> varies(graph.nodes.size());
  IdVector<TransferId, bool> sends_constant(plan().program.transfers.size());
  for (const NodeId id : graph.nodes.ids()) {
    const Node& node = graph.nodes[id];
    varies[id] = node.is<Input, Read, Delay>() || std::ranges::any_of(node.inputs, [&](ValueId input) {
                   return varies[graph.values[input].producer];
                 });
    if (const auto* send = node.as<Send>()) sends_constant[send->transfer] = !varies[id];
    if (const auto* recv = node.as<Recv>()) varies[id] = !sends_constant[recv->transfer];
  }
  Strings names;
  for (const NamedUse& output : workload_.selection.fetches) {
    const std::optional<size_t> index = stages_.first_result_index(output.use);
    if (index && !varies[graph.values[graph.results[*index]].producer]) names.push_back(output.name);
  }
  return names;
}

}  // namespace graphrun
