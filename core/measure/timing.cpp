#include "core/measure/timing.h"

#include <algorithm>
#include <utility>

#include "core/ranks/agreement.h"

namespace graphrun {
namespace {

/// A warm-up is steady once two stretches in a row have brought no faster step.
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

/// The first step pays for cold caches. The next few are timed node by node, and the tasks are formed again
/// from the least of those times.
void warm_up(Session& session, const StepCounts& counts, Measurement& measurement,
             const TimingProgress& progress) {
  constexpr int64_t last_profiled = 4;
  // A GPU captures its graphs in a step that is not profiled, and that must not be a timed one.
  const int64_t spared = std::ranges::any_of(session.plan().devices, &DeviceSpec::replays) ? 1 : 0;
  const int64_t available = counts.warmup ? *counts.warmup - spared : last_profiled;
  Ranks& ranks = session.ranks();
  const bool refines = session.is_static() && any_of_ranks(ranks, session.workers() > 1) && available >= 3;
  const int64_t profiled_until = refines ? std::min(last_profiled, available) : 0;
  Recorder recorder(session.workers(), 0);
  Steadiness steadiness;
  int64_t& done = measurement.warmup;
  const auto goes_on = [&] {
    return counts.warmup
               ? done < *counts.warmup
               : !steadiness.reached() || (spared > 0 && done <= std::max<int64_t>(profiled_until, 1));
  };
  while (broadcast(ranks, goes_on())) {
    steadiness.add(session.run({}, done >= 1 && done < profiled_until ? &recorder : nullptr)->time_us());
    if (++done == profiled_until) {
      std::map<NodeKey, double> measured;
      for (const Site& site : recorder.sites()) {
        if (site.kind == Site::Kind::kernel && site.calls > 0) measured[site.key] = site.least_us;
      }
      measurement.replanned = session.reschedule(pool_times(ranks, measured));
    }
    if (progress)
      progress(true, counts.warmup ? static_cast<double>(done) / static_cast<double>(*counts.warmup)
                                   : steadiness.fraction());
  }
  if (done > 0) session.reset_variables();
}

}  // namespace

Measurement time_steps(Session& session, const StepCounts& counts, Recorder* recorder,
                       const TimingProgress& progress) {
  Measurement measurement;
  warm_up(session, counts, measurement, progress);
  const Clock::time_point start = Clock::now();
  for (double fraction = 0; broadcast(session.ranks(), fraction < 1);) {
    if (recorder != nullptr) recorder->start_step(measurement.latencies.count());
    Outputs& step = measurement.last_step;
    step.reset();  // The next step can then reuse the request.
    step = session.run({}, recorder);
    measurement.latencies.add(step->time_us());
    measurement.peak_overlap = std::max(measurement.peak_overlap, step->peak_overlap());
    const double seconds = microseconds_between(start, Clock::now()) / 1e6;
    fraction = static_cast<double>(measurement.latencies.count()) / static_cast<double>(counts.steps);
    if (counts.patience_s > 0) fraction = std::max(fraction, seconds / counts.patience_s);
    if (counts.duration_s > 0) fraction = std::min(fraction, seconds / counts.duration_s);
    if (progress) progress(false, fraction);
  }
  return measurement;
}

}  // namespace graphrun
