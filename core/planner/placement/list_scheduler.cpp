#include "core/planner/placement/list_scheduler.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

namespace graphrun {
namespace {

constexpr double never = std::numeric_limits<double>::infinity();

bool is_crowded(const ListSchedule& schedule) {
  return std::ranges::any_of(schedule.crowded_out, [](DeviceId device) { return static_cast<bool>(device); });
}

}  // namespace

struct ListScheduler::State {
  struct Load {
    double busy_until_us = 0;
    int64_t resident_bytes = 0;
    int64_t working_bytes = 0;
  };

  double share;
  double us_per_byte;
  std::vector<double> ahead_us;
  std::vector<DeviceId> devices;
  std::vector<double> ends_us;
  IdVector<DeviceId, Load> loads;
  ListSchedule schedule;
};

ListScheduler::ListScheduler(const PlacementProblem& problem, const Machine& machine,
                             const Concurrency& counts)
    : problem_(problem), devices_(machine.devices) {
  for (const DeviceSpec& from : devices_) {
    for (const DeviceSpec& to : devices_) links_.push_back(machine.hardware.link(from, to));
    const int cores = std::min(counts.threads, machine.cores);
    const int on_cores = from.simulated ? std::min(counts.streams, machine.cores) : 1;
    lanes_.push_back(from.asynchronous ? on_cores : std::max(1, cores / cpu_device_count(machine)));
  }
  rank();
}

bool ListScheduler::allows(const Piece& piece, DeviceId device) const {
  if (piece.unit) return problem_.units[piece.unit].allowed[device];
  return !piece.fixed || piece.fixed == device;
}

double ListScheduler::transfer_us(const Piece::Input& input, DeviceId from, DeviceId to) const {
  return from == to ? 0
                    : input.times * links_[from.index() * devices_.size() + to.index()].time_us(input.bytes);
}

double ListScheduler::price_us(const Piece& piece, DeviceId device, double us_per_byte) const {
  return devices_[device].memory_bytes > 0 ? us_per_byte * static_cast<double>(piece.resident_bytes) : 0;
}

/// Returns, for each piece and device, the longest path from the piece's end there to the graph's end, if
/// each later piece had the device that suits that path best, and had it to itself.
std::vector<double> ListScheduler::look_ahead(double us_per_byte) const {
  const size_t count = devices_.size();
  std::vector<double> ahead(problem_.pieces.size() * count);
  IdVector<DeviceId, double> from_start(count);
  for (size_t index = problem_.pieces.size(); index-- > 0;) {
    const Piece& piece = problem_.pieces[index];
    for (const DeviceId device : devices_.ids()) {
      const double own = piece.time_us[device] + price_us(piece, device, us_per_byte);
      from_start[device] = allows(piece, device) ? own + ahead[index * count + device.index()] : never;
    }
    // A piece stays with its input, or goes where it is best. That spares trying every pair of devices.
    const DeviceId best(std::ranges::min_element(from_start) - from_start.begin());
    for (const Piece::Input& input : piece.inputs) {
      const bool together = piece.unit && problem_.pieces[input.piece].unit == piece.unit;
      for (const DeviceId from : devices_.ids()) {
        const double moved = together ? never : transfer_us(input, from, best) + from_start[best];
        double& entry = ahead[input.piece * count + from.index()];
        entry = std::max(entry, std::min(from_start[from], moved));
      }
    }
  }
  return ahead;
}

void ListScheduler::rank() {
  std::vector<double> ranks(problem_.pieces.size());
  for (size_t index = ranks.size(); index-- > 0;) {
    const Piece& piece = problem_.pieces[index];
    ranks[index] +=
        std::reduce(piece.time_us.begin(), piece.time_us.end()) / static_cast<double>(devices_.size());
    for (const Piece::Input& input : piece.inputs)
      ranks[input.piece] = std::max(ranks[input.piece], ranks[index]);
  }
  order_.resize(ranks.size());
  std::iota(order_.begin(), order_.end(), 0);
  std::ranges::stable_sort(order_, std::greater(), [&](int index) { return ranks[index]; });
}

double ListScheduler::start_us(const State& state, const Piece& piece, DeviceId device) const {
  double start = piece.work_us[device] > 0 ? state.loads[device].busy_until_us : 0;
  for (const Piece::Input& input : piece.inputs)
    start =
        std::max(start, state.ends_us[input.piece] + transfer_us(input, state.devices[input.piece], device));
  return start;
}

DeviceId ListScheduler::choose(State& state, int index) const {
  const Piece& piece = problem_.pieces[index];
  if (piece.unit && state.schedule.assignment[piece.unit]) return state.schedule.assignment[piece.unit];
  // Bids are ordered by time, and ties by the time that the inputs would take to move.
  using Bid = std::tuple<double, double, DeviceId>;
  Bid best{never, never, piece.fixed ? piece.fixed : host};
  Bid wanted = best;
  for (const DeviceId device : devices_.ids()) {
    if (!allows(piece, device)) continue;
    double moving = 0;
    for (const Piece::Input& input : piece.inputs)
      moving += transfer_us(input, state.devices[input.piece], device);
    const Bid bid{start_us(state, piece, device) + piece.time_us[device] +
                      price_us(piece, device, state.us_per_byte) +
                      state.ahead_us[index * devices_.size() + device.index()],
                  moving, device};
    const State::Load& load = state.loads[device];
    const int64_t needed =
        load.resident_bytes + piece.resident_bytes + std::max(load.working_bytes, piece.working_bytes);
    const auto memory = static_cast<double>(devices_[device].memory_bytes);
    wanted = std::min(wanted, bid);
    if (memory == 0 || static_cast<double>(needed) <= state.share * memory) best = std::min(best, bid);
  }
  if (piece.unit) {
    state.schedule.assignment[piece.unit] = std::get<DeviceId>(best);
    if (wanted < best) state.schedule.crowded_out[piece.unit] = std::get<DeviceId>(wanted);
  }
  return std::get<DeviceId>(best);
}

ListSchedule ListScheduler::run(double share, double us_per_byte, Assignment given) const {
  given.resize(problem_.units.size());
  State state{.share = share,
              .us_per_byte = us_per_byte,
              .ahead_us = look_ahead(us_per_byte),
              .devices = std::vector<DeviceId>(order_.size()),
              .ends_us = std::vector<double>(order_.size()),
              .loads = IdVector<DeviceId, State::Load>(devices_.size()),
              .schedule = {std::move(given), 0, Assignment(problem_.units.size())}};
  for (const int index : order_) {
    const Piece& piece = problem_.pieces[index];
    const DeviceId device = state.devices[index] = choose(state, index);
    const double start = start_us(state, piece, device);
    State::Load& load = state.loads[device];
    if (piece.work_us[device] > 0) load.busy_until_us = start + piece.work_us[device] / lanes_[device];
    load.resident_bytes += piece.resident_bytes;
    load.working_bytes = std::max(load.working_bytes, piece.working_bytes);
    state.ends_us[index] = start + piece.time_us[device];
    state.schedule.step_us = std::max(state.schedule.step_us, state.ends_us[index]);
  }
  return std::move(state.schedule);
}

double ListScheduler::step_us(const Assignment& assignment) const { return run(1, 0, assignment).step_us; }

/// Bisection finds a price for memory, between next to nothing and a millisecond for each byte.
ListSchedule ListScheduler::run(double share) const {
  constexpr int halvings = 10;
  ListSchedule unpriced = run(share, 0);
  if (!is_crowded(unpriced)) return unpriced;
  ListSchedule best = unpriced;
  double low = 1e-9;
  double high = 1e3;
  for (int k = 0; k < halvings; ++k) {
    const double price = std::sqrt(low * high);
    ListSchedule priced = run(share, price);
    (is_crowded(priced) ? low : high) = price;
    if (priced.step_us < best.step_us) best = std::move(priced);
  }
  for (const UnitId unit : problem_.units.ids()) {
    const DeviceId wanted =
        unpriced.crowded_out[unit] ? unpriced.crowded_out[unit] : unpriced.assignment[unit];
    const bool lost = wanted != best.assignment[unit] && devices_[wanted].memory_bytes > 0;
    best.crowded_out[unit] = lost ? wanted : DeviceId();
  }
  return best;
}

}  // namespace graphrun
