// Records are visited in the order of their ends, so each record's dependencies are visited before it.
#include "core/trace/breakdown.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <numeric>

namespace graphrun {
namespace {

constexpr size_t no_entry = SIZE_MAX;

/// Splitting a kernel into parts shorter than this costs more than it saves.
constexpr double least_part_us = 4;

/// The longest path that ends at some point: as measured, and as it would be with more threads.
struct Reach {
  double time = 0;  ///< The path's last record ended this long after the step's start.
  double length = 0;
  double with_twice = 0;
  double with_any = 0;
  size_t entry = no_entry;

  void extend_to(const Reach& other) {
    time = std::max(time, other.time);
    with_twice = std::max(with_twice, other.with_twice);
    with_any = std::max(with_any, other.with_any);
    if (other.length > length) std::tie(length, entry) = std::pair(other.length, other.entry);
  }
};

/// One record's part in a path.
struct PathEntry {
  SiteId site;
  size_t previous;
  double own;
  double lead;
};

struct LaneState {
  double free_at = 0;
  TimeShares time;
};

struct Help {
  LaneState* lane;
  double start;
  double duration;
};

class StepWalk {
 public:
  StepWalk(const Recording& recording, size_t step, IdVector<SiteId, Reach>& reaches, Breakdown& sums)
      : recording_(recording),
        step_(recording.steps[step]),
        length_(microseconds_between(step_.start, step_.end)),
        reaches_(reaches),
        sums_(sums) {}

  void run(std::vector<const Record*> records, std::map<Lane, TimeShares>& lane_sums, bool is_median) {
    std::ranges::stable_sort(records, {}, [](const Record* record) { return record->time.end; });
    for (const Record* record : records) visit(*record);
    for (const Record* record : records) reaches_[record->site] = {};

    // The first worker brings the step to its end.
    const double tail = length_ - all_.time;
    lanes_[Lane()].time.overhead += tail;
    double cpu_work = 0;
    double busiest_stream = 0;
    for (const auto& [lane, state] : lanes_) {
      TimeShares& sum = lane_sums[lane];
      sum.compute += state.time.compute;
      sum.copies += state.time.copies;
      sum.overhead += state.time.overhead;
      const double busy = state.time.compute + state.time.copies;
      if (lane.device) busiest_stream = std::max(busiest_stream, busy);
      if (!lane.device) cpu_work += busy;
    }
    sums_.step_us += length_;
    sums_.least_with_twice_the_threads_us +=
        tail + std::max({all_.with_twice, busiest_stream, cpu_work / twice_the_threads()});
    sums_.least_with_any_threads_us += tail + std::max(all_.with_any, busiest_stream);
    sums_.critical_path.overhead += tail;
    follow_critical_path(is_median);
  }

 private:
  double twice_the_threads() const { return 2.0 * recording_.workers; }

  /// A GPU's clock is not quite the host's, so times are kept within the step.
  double since_start(Clock::time_point time) const {
    return std::clamp(microseconds_between(step_.start, time), 0.0, length_);
  }

  void visit(const Record& record) {
    const Site& site = recording_.sites[record.site];
    Reach reach = site.after_all ? all_ : Reach();
    for (const SiteId before : site.after) reach.extend_to(reaches_[before]);
    if (record.row.kind == Row::Kind::control) {
      reaches_[record.site] = reach;
      return;
    }
    LaneState& lane = lanes_[lane_of(recording_, record)];
    const double start = std::max(since_start(record.time.start), lane.free_at);
    const double end = std::max(since_start(record.time.end), start);
    const double free_at = std::exchange(lane.free_at, end);
    if (site.kind == Site::Kind::help) {
      lane.time.overhead += end - start;  // Help counts as overhead until claim_help() finds its kernel.
      helps_[record.detail].push_back({&lane, start, end - start});
      return;
    }
    // Sends and launches do not wait for queued kernels to run, so whatever ended last set them off.
    const bool early = site.kind == Site::Kind::send || site.kind == Site::Kind::launch;
    const double lead = std::max(0.0, start - std::max(free_at, early ? all_.time : reach.time));
    const double own = end - start;
    share_of(lane.time, site) += own;
    lane.time.overhead += lead;
    const bool on_worker = site.kind == Site::Kind::kernel && record.row.kind == Row::Kind::worker;
    const double helped = on_worker ? claim_help(record.row.index, start) : 0;
    SiteTime& sum = sums_.sites[record.site];
    sum.own_us += own;
    sum.helped_us += helped;
    sum.lead_us += lead;

    const double on_path = std::clamp(end - reach.time, 0.0, own);
    const auto split_among = [&](double threads) {
      if (!site.splits) return on_path;
      return std::min(on_path, std::max((own + helped) / threads, least_part_us));
    };
    entries_.push_back({record.site, reach.entry, on_path, lead});
    reach = {std::max(end, reach.time), reach.length + lead + on_path,
             reach.with_twice + lead + split_among(twice_the_threads()),
             reach.with_any + lead + split_among(std::numeric_limits<double>::infinity()),
             entries_.size() - 1};
    reaches_[record.site] = reach;
    all_.extend_to(reach);
  }

  static double& share_of(TimeShares& time, const Site& site) {
    if (site.kind == Site::Kind::kernel) return time.compute;
    return site.kind == Site::Kind::copy ? time.copies : time.overhead;
  }

  /// Counts the help given to `worker` since `start` as compute. Earlier help went to loading a later stage.
  double claim_help(int worker, double start) {
    double total = 0;
    std::vector<Help>& helps = helps_[worker];
    for (const Help& help : helps) {
      if (help.start < start) continue;
      help.lane->time.overhead -= help.duration;
      help.lane->time.compute += help.duration;
      total += help.duration;
    }
    helps.clear();
    return total;
  }

  void follow_critical_path(bool is_median) {
    std::vector<SiteId> path;
    for (size_t k = all_.entry; k != no_entry; k = entries_[k].previous) {
      const PathEntry& entry = entries_[k];
      share_of(sums_.critical_path, recording_.sites[entry.site]) += entry.own;
      sums_.critical_path.overhead += entry.lead;
      sums_.sites[entry.site].critical_us += entry.own + entry.lead;
      if (is_median) path.push_back(entry.site);
    }
    if (!is_median) return;
    IdVector<SiteId, bool> listed(recording_.sites.size());
    for (const SiteId site : std::views::reverse(path)) {
      if (!listed[site]) sums_.median_path.push_back(site);
      listed[site] = true;
    }
  }

  const Recording& recording_;
  Interval step_;
  double length_;
  IdVector<SiteId, Reach>& reaches_;  ///< Each is for a site's latest run, and run() clears them.
  Breakdown& sums_;
  Reach all_;
  std::vector<PathEntry> entries_;
  std::map<Lane, LaneState> lanes_;
  std::map<int64_t, std::vector<Help>> helps_;  ///< The key is the worker that was helped.
};

void choose_steps(const std::vector<Interval>& steps, Breakdown& breakdown) {
  std::vector<size_t> order(steps.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t k) { return steps[k].end - steps[k].start; });
  breakdown.median_step = order[(order.size() - 1) / 2];
  breakdown.slowest_step = order.back();
}

void divide(TimeShares& time, double steps) {
  for (double* part : {&time.compute, &time.copies, &time.overhead}) *part = std::max(0.0, *part / steps);
}

}  // namespace

Lane lane_of(const Recording& recording, const Record& record) {
  return {record.row.kind == Row::Kind::worker ? DeviceId() : recording.sites[record.site].device,
          record.row};
}

std::string label_of(const Lane& lane, const DeviceSpecs& devices) {
  const std::string device = lane.device ? label_of(devices[lane.device]) : "";
  switch (lane.row.kind) {
    case Row::Kind::worker: return fmt::format("worker {}", lane.row.index);
    case Row::Kind::stream: return fmt::format("{} stream {}", device, lane.row.index);
    case Row::Kind::copies_in: return device + " copies in";
    case Row::Kind::copies_out: return device + " copies out";
    case Row::Kind::collectives: return device + " collectives";
    case Row::Kind::control: return device + " loops and branches";
  }
  GRAPHRUN_UNREACHABLE();
}

std::vector<const Record*> records_of(const Recording& recording, size_t step) {
  std::vector<const Record*> records;
  for (const Record& record : recording.records) {
    if (std::cmp_equal(record.step, step)) records.push_back(&record);
  }
  return records;
}

Breakdown break_down(const Recording& recording) {
  Breakdown breakdown;
  breakdown.sites.resize(recording.sites.size());
  if (recording.steps.empty()) return breakdown;
  choose_steps(recording.steps, breakdown);
  std::vector<std::vector<const Record*>> by_step(recording.steps.size());
  for (const Record& record : recording.records) {
    if (std::cmp_less(record.step, by_step.size())) by_step[record.step].push_back(&record);
  }
  std::map<Lane, TimeShares> lanes;
  for (int worker = 0; worker < recording.workers; ++worker) lanes[{{}, {Row::Kind::worker, worker}}];
  IdVector<SiteId, Reach> reaches(recording.sites.size());
  for (size_t step = 0; step < by_step.size(); ++step)
    StepWalk(recording, step, reaches, breakdown)
        .run(std::move(by_step[step]), lanes, step == breakdown.median_step);

  const auto steps = static_cast<double>(by_step.size());
  for (double* sum :
       {&breakdown.step_us, &breakdown.least_with_twice_the_threads_us, &breakdown.least_with_any_threads_us})
    *sum /= steps;
  divide(breakdown.critical_path, steps);
  for (SiteTime& site : breakdown.sites) {
    for (double* sum : {&site.own_us, &site.helped_us, &site.lead_us, &site.critical_us}) *sum /= steps;
  }
  for (auto& [lane, time] : lanes) {
    divide(time, steps);
    time.waiting = std::max(0.0, breakdown.step_us - time.total());
    breakdown.lanes.push_back({lane, time});
  }
  std::ranges::stable_partition(breakdown.lanes, [](const LaneTime& entry) { return !entry.lane.device; });
  return breakdown;
}

}  // namespace graphrun
