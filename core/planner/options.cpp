#include "core/planner/options.h"

#include <algorithm>

#include "core/exec/thread_pool.h"

namespace graphrun {

bool is_own(const Machine& machine, const DeviceSpec& device) {
  return device.name.task == machine.ranks->rank();
}

int cpu_device_count(const Machine& machine) {
  return static_cast<int>(std::ranges::count_if(machine.devices, [](const DeviceSpec& spec) {
    return spec.name.kind == DeviceKind::cpu && spec.name.task == 0;
  }));
}

bool has_real_gpu(const Machine& machine) {
  return std::ranges::any_of(machine.devices,
                             [](const DeviceSpec& spec) { return spec.asynchronous && !spec.simulated; });
}

std::vector<int> teams_of_workers(const Machine& machine, int workers) {
  const int devices = std::max(1, cpu_device_count(machine));
  const int count = std::min(workers, devices);
  std::vector<int> shares(count);
  for (int device = 0; device < devices; ++device)
    shares[device % count] += device < std::ssize(machine.cpu_shares) ? machine.cpu_shares[device] : 1;
  std::vector<int> members(count);
  std::vector<int> teams;
  for (int worker = 0; worker < workers; ++worker) {
    int neediest = 0;
    for (int team = 1; team < count; ++team) {
      if (members[team] * shares[neediest] < members[neediest] * shares[team]) neediest = team;
    }
    ++members[neediest];
    teams.push_back(neediest);
  }
  return teams;
}

Concurrency choose_concurrency(const Concurrency& asked, const Machine& machine) {
  // A simulated stream is a thread. A real one costs little, and a graph uses only as many as it is wide.
  const int default_streams = has_real_gpu(machine) ? 16 : 4;
  Concurrency chosen = asked;
  if (chosen.threads == 0) chosen.threads = std::max({machine.cores, asked.inter_op, asked.intra_op});
  if (chosen.inter_op == 0) chosen.inter_op = chosen.threads;
  if (chosen.intra_op == 0) {
    const std::vector<int> teams = teams_of_workers(machine, std::min(chosen.threads, machine.cores));
    std::vector<int> sizes(teams.size());
    for (const int team : teams) chosen.intra_op = std::max(chosen.intra_op, ++sizes[team]);
  }
  if (chosen.streams == 0) chosen.streams = default_streams;
  chosen.inter_op = std::min(chosen.inter_op, chosen.threads);
  chosen.intra_op = std::min(chosen.intra_op, chosen.threads);
  return chosen;
}

PoolOptions pool_options(const Machine& machine, const PlanOptions& options, bool flush_denormals) {
  const Concurrency counts = choose_concurrency(options.concurrency, machine);
  PoolOptions pool{
      // Threads that the limits would never let work are not started.
      .workers =
          static_cast<int>(std::min<int64_t>(counts.threads, int64_t{counts.inter_op} * counts.intra_op)),
      .cores = machine.cores,
      .inter_op = counts.inter_op,
      .intra_op = counts.intra_op,
      .flush_denormals = flush_denormals,
  };
  // A pause would be counted in the step's time. After this long, it adds about 1%.
  if (has_real_gpu(machine)) pool.poll_spin_time = std::chrono::milliseconds(25);
  if (machine.ranks->size() > 1)
    pool.poll_spin_time = machine.crowded ? std::chrono::milliseconds(0) : rank_spin_time;
  pool.teams = std::min(pool.workers, cpu_device_count(machine));
  pool.team_of_worker = teams_of_workers(machine, pool.workers);
  if (pool.teams > 1 && machine.bind_thread)
    pool.bind_thread = [&machine, teams = pool.teams](int team) { machine.bind_thread(team, teams); };
  return pool;
}

}  // namespace graphrun
