#include "tests/cuda/fake/driver/schedule.h"

#include <algorithm>
#include <utility>

#include "tests/cuda/fake/driver/ledger.h"

namespace fake {

Schedule::Schedule(const Memory& memory) : history_(memory), random_(settings().seed) {}

size_t Schedule::open_lane() {
  // Reuse keeps the clocks short. It adds no order, once the host has seen the lane's work end.
  size_t lane = 0;
  while (lane < lanes_.size() && (lanes_[lane].open || !is_observed(lanes_[lane].clock))) ++lane;
  if (lane == lanes_.size()) lanes_.emplace_back();
  lanes_[lane].open = true;
  return lane;
}

void Schedule::close_lane(size_t lane) { lanes_[lane].open = false; }

const Clock& Schedule::clock_of(size_t lane) {
  wait(lane, observed_);
  return lanes_[lane].clock;
}

void Schedule::submit(size_t lane, std::shared_ptr<const Task> task) {
  Queued queued{.job = task->make_job(), .after = clock_of(lane)};
  lanes_[lane].clock.tick(lane);
  queued.tick = lanes_[lane].clock.at(lane);
  for (const auto& resource : task->resources) resource->uses.raise(lane, queued.tick);
  queued.task = std::move(task);
  lanes_[lane].queue.push_back(std::move(queued));
  ++queued_;
}

std::shared_ptr<const Moment> Schedule::mark(size_t lane) {
  return lanes_[lane].moments.emplace_back(std::make_shared<Moment>(Moment{clock_of(lane), {}}));
}

void Schedule::tie(const std::vector<size_t>& lanes) {
  for (const size_t lane : lanes) {
    for (const size_t other : lanes) {
      lanes_[lane].queue.back().tied.emplace_back(other, lanes_[other].queue.back().tick);
    }
  }
}

bool Schedule::advance() {
  const size_t steps = random_() % (4 + queued_ / 4);
  bool moved = steps == 0;
  for (size_t i = 0; i < steps; ++i) {
    reach_moments();
    moved |= step();
  }
  if (steps > 0) reach_moments();
  return moved;
}

bool Schedule::is_ready(const Lane& lane) const {
  if (lane.queue.empty() || !finished_.covers(lane.queue.front().after)) return false;
  return std::ranges::all_of(lane.queue.front().tied, [&](const auto& member) {
    const std::deque<Queued>& queue = lanes_[member.first].queue;
    return !queue.empty() && queue.front().tick == member.second && finished_.covers(queue.front().after);
  });
}

bool Schedule::step() {
  std::vector<size_t> ready;
  for (size_t lane = 0; lane < lanes_.size(); ++lane) {
    if (is_ready(lanes_[lane])) ready.push_back(lane);
  }
  if (ready.empty()) return false;
  // Staying with a lane lets it get far ahead of the others, which a fair choice seldom does.
  if (random_() % 4 == 0 || !is_ready(lanes_[favourite_])) favourite_ = ready[random_() % ready.size()];
  const auto tied = lanes_[favourite_].queue.front().tied;
  if (tied.empty()) return run_first_of(favourite_);
  return std::ranges::all_of(tied, [&](const auto& member) { return run_first_of(member.first); });
}

bool Schedule::run_first_of(size_t lane) {
  Queued& queued = lanes_[lane].queue.front();
  uint64_t number = 0;
  if (!std::exchange(queued.started, true)) with_ledger([&](Ledger& ledger) { number = ++ledger.executed; });
  const bool faults = number != 0 && number == settings().lose_context_at;
  Footprint footprint;
  const CUresult result = faults ? CUDA_ERROR_LAUNCH_FAILED : queued.job(footprint);
  if (result != CUDA_SUCCESS) {
    if (result != CUDA_ERROR_NOT_READY) lose_context(result);
    return false;
  }
  finished_.raise(lane, queued.tick);
  queued.after.raise(lane, queued.tick);
  const Task& task = *queued.task;
  history_.add({task.name, task.device, task.is_copy, lane, std::move(queued.after), std::move(footprint)});
  lanes_[lane].queue.pop_front();
  --queued_;
  return true;
}

void Schedule::reach_moments() {
  if (sticky_error_ != CUDA_SUCCESS) return;
  const auto now = std::chrono::steady_clock::now();
  for (Lane& lane : lanes_) {
    for (; !lane.moments.empty() && finished_.covers(lane.moments.front()->clock); lane.moments.pop_front()) {
      lane.moments.front()->reached = now;
    }
  }
}

void Schedule::observe(const Clock& clock) {
  observed_.merge(clock);
  for (size_t lane = 0; lane < lanes_.size(); ++lane) {
    uint32_t known_to_all = observed_.at(lane);
    for (const Lane& other : lanes_) {
      if (!other.queue.empty()) known_to_all = std::min(known_to_all, other.queue.front().after.at(lane));
    }
    history_.forget(lane, known_to_all);
  }
}

void Schedule::abandon(std::optional<int> device) {
  for (size_t lane = 0; lane < lanes_.size(); ++lane) {
    std::deque<Queued>& queue = lanes_[lane].queue;
    if (device && (queue.empty() || queue.front().task->device != *device)) continue;
    queued_ -= queue.size();
    queue.clear();
    finished_.raise(lane, lanes_[lane].clock.at(lane));
    observed_.raise(lane, lanes_[lane].clock.at(lane));
  }
}

void Schedule::lose_context(CUresult error) {
  sticky_error_ = error;
  abandon(std::nullopt);
}

}  // namespace fake
